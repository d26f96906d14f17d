"""The unified model's loss (section 3.2). With all-zero maps it is the Jacobian penalty."""

from collections.abc import Mapping

import keras
import tensorflow as tf

from divine_tf.dominance import dominance_matrix
from shortcut_core.errors import UserError
from shortcut_core.networks.registry import all_layers
from shortcut_core.training.classifier import cross_entropy
from shortcut_core.training.devices import Batch


def dominance_loss(maps: tf.Tensor, dominance: tf.Tensor) -> tf.Tensor:
    """Equation 10: ||D_m - D_u||^2 for each image, [B]."""
    return tf.reduce_sum(tf.square(maps - dominance), (1, 2, 3))


def _ignores_training_mode(model: keras.Model) -> bool:
    """Whether every layer is one of Keras's own that has no `training` argument."""
    return all(
        type(layer).__module__.startswith("keras.")
        and (isinstance(layer, keras.Model) or not layer._call_has_training_arg)
        for layer in [model, *all_layers(model)]
    )


def unified_loss(model: keras.Model, batch: Batch, weight: float) -> Mapping[str, tf.Tensor]:
    """Equation 11 for each image. A batch without `maps` gives Jacobian regularisation."""
    images, labels = batch["images"], batch["labels"]
    dominance, logits = dominance_matrix(model, images, labels)
    if not _ignores_training_mode(model):
        # D must see BatchNorm's statistics from before this step's update.
        with tf.control_dependencies([logits]):
            logits = model(images, training=True)
    penalty = dominance_loss(batch.get("maps", 0.0), dominance)
    return {"loss": cross_entropy(logits, labels) + weight * penalty, "dominance_loss": penalty}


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
        # A resizing layer further in cuts off the layers behind it, and leaves those before it.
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
