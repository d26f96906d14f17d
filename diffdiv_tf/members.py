"""Stores an ensemble's members as rows of stacked weights, and runs them through one network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shortcut_core.models.cost import Cost, network_cost
from shortcut_core.models.heads import without_head

ACTIVATION_BYTES = 1 << 30
"""The memory limit for the activations and gradients of one block."""
_UNROLLED_MEMBERS = 4


def members_per_block(cost: Cost, images: int) -> int:
    """How many members fit in ACTIVATION_BYTES, for a batch of `images` images."""
    return max(1, ACTIVATION_BYTES // (images * cost.activation_bytes + 2 * cost.weight_bytes))


@dataclass(frozen=True)
class Block:
    """Members that are differentiated together. Every variable has one row for each member."""

    device: str
    weights: tf.Variable  # [members, trainable weights]
    state: Sequence[tf.Variable]  # Non-trainable variables, such as BatchNorm's statistics.

    @classmethod
    def of(cls, members: Sequence[keras.Model], device: str) -> "Block":
        """Stacks the members' variables on a device."""
        flat = [np.concatenate([v.numpy().ravel() for v in m.trainable_variables]) for m in members]
        state = zip(*([v.numpy() for v in m.non_trainable_variables] for m in members), strict=True)
        with tf.device(device):
            return cls(
                device, tf.Variable(np.stack(flat)), [tf.Variable(np.stack(s)) for s in state]
            )

    def __len__(self) -> int:
        return int(self.weights.shape[0])

    def tensors(self) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The current values of the weights and the state."""
        return self.weights.value(), [variable.value() for variable in self.state]


@dataclass(frozen=True)
class Row:
    """One member's row of a stacked variable, so that checkpoints do not depend on the blocks."""

    variable: tf.Variable
    row: int

    def numpy(self) -> np.ndarray:
        """The row's value."""
        return self.variable[self.row].numpy()

    def assign(self, value: np.ndarray) -> None:
        """Sets the row."""
        self.variable[self.row].assign(value)


def by_member(variables: Sequence[tf.Variable], members: int) -> list[Row | tf.Variable]:
    """A block's variables, ordered by member. Scalars, such as a step count, repeat for each."""
    return [Row(v, row) if v.shape.rank else v for row in range(members) for v in variables]


class Template:
    """Runs members through one Keras model, so tracing does not depend on how many there are."""

    def __init__(self, model: keras.Model, syncs_batch_norm: bool) -> None:
        self.model, self._syncs_batch_norm = model, syncs_batch_norm
        self._shapes = [tuple(variable.shape) for variable in model.trainable_variables]
        self._sizes = [int(np.prod(shape)) for shape in self._shapes]

    def _unflattened(self, weights: tf.Tensor) -> list[tf.Tensor]:
        parts = tf.split(weights, self._sizes)
        return [tf.reshape(part, shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def has_member_axis(self, inputs: tf.Tensor) -> bool:
        """Whether a batch's inputs have an axis of members."""
        return inputs.shape.rank > len(self.model.input_shape)

    def rate_factors(self, backbone_rate: float) -> np.ndarray:
        """Each weight's learning-rate factor: 1 in the head, and `backbone_rate` below it."""
        slower = {id(variable) for variable in without_head(self.model).trainable_variables}
        shares = [backbone_rate if id(v) in slower else 1 for v in self.model.trainable_variables]
        return np.repeat(shares, self._sizes).astype(np.float32)

    def forward(
        self, weights: tf.Tensor, state: list[tf.Tensor], images: tf.Tensor, training: bool
    ) -> tuple[tf.Tensor, list[tf.Tensor], tf.Tensor]:
        """A block's logits [B, members, L], its updated state, and its regularisation loss.

        `images` are [B, H, W, C], or [B, members, H, W, C] if each member has its own version.
        """
        views = [keras.ops.swapaxes(images, 0, 1)] if self.has_member_axis(images) else []
        rows = (weights, state, *views)

        def member(own: tuple[Any, ...]) -> tuple[tf.Tensor, list[tf.Tensor], tf.Tensor]:
            seen = own[2] if views else images
            logits, updated, penalties = self.model.stateless_call(
                self._unflattened(own[0]), own[1], seen, training=training, return_losses=True
            )
            penalty = sum(
                (tf.cast(p, weights.dtype) for p in penalties), tf.zeros((), weights.dtype)
            )
            return tf.cast(logits, weights.dtype), list(map(tf.convert_to_tensor, updated)), penalty

        if training and self._syncs_batch_norm:  # tf.while_loop allows no all-reduce.
            each = [
                member(tf.nest.map_structure(itemgetter(n), rows)) for n in range(weights.shape[0])
            ]
            logits, state, penalties = tf.nest.map_structure(lambda *rows: tf.stack(rows), *each)
        else:
            signature = (weights.dtype, [s.dtype for s in state], weights.dtype)
            logits, state, penalties = tf.map_fn(
                member, rows, parallel_iterations=8, fn_output_signature=signature
            )
        logits = tf.ensure_shape(logits, (weights.shape[0], None, self.model.output_shape[1]))
        return tf.transpose(logits, (1, 0, 2)), state, tf.reduce_sum(penalties)

    def member(self, block: Block, row: int, build: Callable[[], keras.Model]) -> keras.Model:
        """One member as a separate Keras model."""
        model = build()
        values = [*self._unflattened(block.weights[row]), *(state[row] for state in block.state)]
        variables = [*model.trainable_variables, *model.non_trainable_variables]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        return model

    def block_size(self, images: int) -> int:
        """The largest number of members in a block, for a batch of `images` images."""
        fitting = members_per_block(network_cost(self.model), images)
        return min(fitting, _UNROLLED_MEMBERS) if self._syncs_batch_norm else fitting
