"""The unified model's loss (section 3.2). With all-zero maps it is the Jacobian penalty."""

import inspect
from collections.abc import Mapping

import keras
import tensorflow as tf

from divine_tf.dominance import dominance_matrix
from shortcut_core.base.errors import UserError
from shortcut_core.models.architectures import all_layers, batch_norms
from shortcut_core.runtime.devices import Batch
from shortcut_core.training.classifier import cross_entropy


def dominance_loss(maps: tf.Tensor, dominance: tf.Tensor) -> tf.Tensor:
    """Equation 10: ||D_m - D_u||^2 for each image, [B]."""
    return tf.reduce_sum(tf.square(maps - dominance), (1, 2, 3))


def _ignores_training_mode(model: keras.Model) -> bool:
    """Whether every layer is one of Keras's own that acts alike in training and in inference."""

    def ignores(layer: keras.Layer) -> bool:
        if not type(layer).__module__.startswith(("keras.", "keras_hub.")):
            return False
        if isinstance(layer, keras.layers.BatchNormalization):
            return not layer.trainable
        if isinstance(layer, (keras.Model, keras.layers.Dense, keras.layers.EinsumDense)):
            return True  # These take the argument, and at most pass it on.
        return "training" not in inspect.signature(layer.call).parameters

    return all(map(ignores, [model, *all_layers(model)]))


def _dominance_in_training(
    model: keras.Model, images: tf.Tensor, labels: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """D from a pass in inference mode, and the logits from a pass in training mode.

    The training pass's state updates are applied last, so that D does not see them.

    In the inference pass, BatchNorm's moving statistics keep their values, but gradients flow
    through them as if they were the batch's statistics. If they were constants, the weights could
    lower the penalty by drifting away from them. That would flatten the network in inference mode
    and leave it unchanged in training mode.
    """
    with keras.StatelessScope(collect_losses=True) as training:
        logits = model(images, training=True)
    differentiable_statistics = []
    for layer in batch_norms(model):
        for moving in (layer.moving_mean, layer.moving_variance):
            if (updated := training.get_current_value(moving)) is not None:
                zero = tf.math.divide_no_nan(
                    updated - tf.stop_gradient(updated), 1 - layer.momentum
                )
                differentiable_statistics.append((moving, moving + zero))
    with keras.StatelessScope(differentiable_statistics):
        dominance, _ = dominance_matrix(model, images, labels)
    for variable in model.variables:
        if (updated := training.get_current_value(variable)) is not None:
            variable.assign(updated)
    for activity_loss in training.losses:
        model.add_loss(activity_loss)
    return dominance, logits


def unified_loss(
    model: keras.Model, batch: Batch, weight: float, ramp: float = 0.0
) -> Mapping[str, tf.Tensor]:
    """Equation 11 for each image. A batch without `maps` gives Jacobian regularisation.

    With a `ramp`, the penalty's weight rises linearly from 0 to `weight` over that share of the
    training steps. The batch's `progress` is the share that is done.
    """
    images, labels = batch["images"], batch["labels"]
    passes = dominance_matrix if _ignores_training_mode(model) else _dominance_in_training
    dominance, logits = passes(model, images, labels)
    penalty = dominance_loss(batch.get("maps", 0.0), dominance)
    share = tf.minimum(batch["progress"] / ramp, 1) if ramp else 1.0
    return {
        "loss": cross_entropy(logits, labels) + share * weight * penalty,
        "dominance_loss": penalty,
    }


def require_second_derivatives(model: keras.Model) -> None:
    """Refuses a model through which the dominance loss would silently have no gradient."""

    def check(images: tf.Tensor, labels: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            dominance, _ = dominance_matrix(model, images, labels)
            if dominance is None:
                raise LookupError
            loss = dominance_loss(0.0, dominance)
        if all(gradient is None for gradient in tape.gradient(loss, model.trainable_variables)):
            raise LookupError
        # A resizing layer inside the network removes the gradient of only some of the weights.
        if any(
            op.type.startswith("Resize") and op.type.endswith("Grad")
            for op in images.graph.get_operations()
        ):
            raise LookupError

    specs = tf.TensorSpec(model.input_shape), tf.TensorSpec([None], tf.int32)
    try:
        tf.function(check, autograph=False).get_concrete_function(*specs)
    except LookupError:
        raise UserError(
            "The dominance loss has no gradient through this network, as happens with Resizing "
            "and bilinear UpSampling2D layers.\nRemove the layer, and resize with --image_size."
        ) from None
