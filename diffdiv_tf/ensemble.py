"""The ensemble and its training step (Equation 4).

Members are split into blocks that fit in memory. Members interact only through their logits, so the
exact gradient can be computed one block at a time. A first pass computes every block's logits. A
second pass differentiates each block, with the other blocks' logits held constant. Peak memory and
tracing time therefore do not grow with the number of blocks, and devices exchange only logits. With
a single block, the first pass is skipped.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from diffdiv_tf.members import Block, Template, by_member
from diffdiv_tf.objectives import OBJECTIVES
from shortcut_core.base.randomness import derive_seed
from shortcut_core.base.rows import slices
from shortcut_core.config.training import TrainConfig
from shortcut_core.runtime.devices import Batch, Devices, row_count
from shortcut_core.training.network import Network
from shortcut_core.training.optimizers import make_optimizer
from shortcut_core.training.step import synchronize_batch_norm

T = TypeVar("T")
UNLABELLED = -1


def ensemble_loss(
    logits: tf.Tensor, labels: tf.Tensor, objective: str | None, gamma: float
) -> dict[str, tf.Tensor]:
    """Equation 4 on logits [B, members, L]. Members disagree on the rows that are UNLABELLED."""
    real = labels != UNLABELLED
    log_probabilities = tf.nn.log_softmax(logits[real])
    truth = tf.one_hot(labels[real], logits.shape[2], dtype=logits.dtype)[:, None, :]
    cross_entropy = -tf.reduce_mean(tf.reduce_sum(truth * log_probabilities, 2))
    if objective is None:
        return {"loss": cross_entropy, "cross_entropy": cross_entropy}
    value = OBJECTIVES[objective](tf.nn.softmax(logits[~real]))
    return {
        "loss": cross_entropy + gamma * value,
        "cross_entropy": cross_entropy,
        "objective": value,
    }


def _graph(function: Callable[..., T]) -> Callable[..., T]:
    """A tf.function of (weights, state, batch, *more) with one graph for batches of any length."""
    traced, graphs = tf.function(function, autograph=False), {}

    def call(weights: tf.Tensor, state: list[tf.Tensor], *rows: Any) -> T:
        rows = tf.nest.map_structure(tf.convert_to_tensor, rows)
        if (key := (weights.shape[0], weights.device)) not in graphs:
            specs = tf.nest.map_structure(
                lambda t: tf.TensorSpec((None, *t.shape[1:]), t.dtype), rows
            )
            graphs[key] = traced.get_concrete_function(weights, state, *specs)
        return graphs[key](weights, state, *rows)

    return call


class Ensemble:
    """Members that share an architecture, each with its own weights."""

    def __init__(
        self,
        network: Network,
        members: int,
        seed: int,
        devices: Devices,
        *,
        batch_size: int = 128,
        block_size: int | None = None,
        placed: bool = False,
    ) -> None:
        """With `placed`, each device holds some of the blocks. Otherwise each batch is split."""
        self._network, self.size = network, members
        self._block_devices = devices.names if placed else devices.names[:1]
        self.devices = devices.unreplicated() if placed else devices
        with devices.training_precision():
            model = network.build(0)
        self.syncs_batch_norm = synchronize_batch_norm(model, self.devices)
        self.template = Template(model, self.syncs_batch_norm)
        self._inference_template = self.template
        if devices.mixed_precision:  # Inference is in float32, to match the exported model.
            self._inference_template = Template(network.build(0), syncs_batch_norm=False)
        largest = block_size or self.template.block_size(batch_size)
        count = max(math.ceil(members / largest), min(members, len(self._block_devices)))
        self.blocks = [
            Block.of(
                [network.build(derive_seed(seed, "member", n)) for n in range(members)[part]],
                self._block_devices[index % len(self._block_devices)],
            )
            for index, part in enumerate(slices(members, math.ceil(members / count)))
        ]
        self._infer = _graph(lambda w, s, batch: self.block_logits(w, s, batch, training=False))

    @property
    def variables(self) -> list[Any]:
        """Every member's weights and state, in an order that does not depend on the blocks."""
        return [row for b in self.blocks for row in by_member([b.weights, *b.state], len(b))]

    def for_each_block(self, work: Callable[[int], T]) -> list[T]:
        """Calls `work` with each block's index, on its device. Devices work at the same time."""

        def on_device(device: str) -> dict[int, T]:
            with tf.device(device):
                return {n: work(n) for n, block in enumerate(self.blocks) if block.device == device}

        if len(self._block_devices) == 1:
            return list(on_device(self._block_devices[0]).values())
        with ThreadPoolExecutor(len(self._block_devices)) as pool:
            done = {
                n: result
                for part in pool.map(on_device, self._block_devices)
                for n, result in part.items()
            }
        return [done[index] for index in range(len(self.blocks))]

    def block_logits(
        self, weights: tf.Tensor, state: list[tf.Tensor], batch: Batch, training: bool
    ) -> tf.Tensor:
        """One block's logits for the whole batch, [B, its members, L]."""

        template = self.template if training else self._inference_template

        def logits(share: Batch) -> tf.Tensor:
            return template.forward(weights, state, share["images"], training)[0]

        return self.devices.gather(self.devices.run(logits, batch))

    def logits(self, batch: Batch) -> np.ndarray:
        """Inference-mode logits [B, members, L] of the batch's `images`."""
        images = self.devices.filled({"images": batch["images"]})
        logits = self.for_each_block(lambda n: self._infer(*self.blocks[n].tensors(), images))
        return np.concatenate(logits, 1)[: len(batch["images"])]

    def member_models(self, chosen: Sequence[int]) -> list[keras.Model]:
        """Some members, as Keras models of their own."""
        rows = [(block, row) for block in self.blocks for row in range(len(block))]
        return [self.template.member(*rows[n], lambda: self._network.build(0)) for n in chosen]


class EnsembleLearner:
    """Takes an ensemble's training steps.

    Adam updates each weight independently, so one optimiser over a block's stacked weights equals a
    separate optimiser for each member.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        objective: str | None,
        gamma: float,
        config: TrainConfig,
        steps: int = 1,
    ) -> None:
        self._ensemble, self._objective, self._gamma = ensemble, objective, gamma
        self._optimizers = ensemble.for_each_block(
            lambda index: make_optimizer([ensemble.blocks[index].weights], config, steps)
        )
        self._rate_factors = None
        if config.backbone_rate != 1:
            self._rate_factors = ensemble.template.rate_factors(config.backbone_rate)
        self.variables = ensemble.variables
        for own, block in zip(self._optimizers, ensemble.blocks, strict=True):
            self.variables += by_member(own.variables, len(block))
        self._first_pass = _graph(
            lambda w, s, batch: ensemble.block_logits(w, s, batch, training=True)
        )
        self._second_pass = _graph(self._differentiate)

    def step(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        """One step. Real and synthetic images share the batch, so BatchNorm cannot tell them apart.

        The `images` are [B, H, W, C], or [B, members, H, W, C] if each member has its own version.
        """
        ensemble, blocks = self._ensemble, self._ensemble.blocks
        batch = {k: tf.convert_to_tensor(v) for k, v in ensemble.devices.filled(batch).items()}
        batches = [batch] * len(blocks)
        if ensemble.template.has_member_axis(batch["images"]):
            parts = tf.split(batch["images"], [len(block) for block in blocks], 1)
            batches = [batch | {"images": part} for part in parts]
        no_logits = tf.zeros(
            (len(batch["labels"]), 0, ensemble.template.model.output_shape[1]),
            blocks[0].weights.dtype,
        )
        logits = [no_logits]
        if len(blocks) > 1:
            logits = ensemble.for_each_block(
                lambda n: self._first_pass(*blocks[n].tensors(), batches[n])
            )

        def update(index: int) -> Mapping[str, tf.Tensor]:
            others = tf.concat([no_logits, *logits[:index], *logits[index + 1 :]], 1)
            gradient, state, values = self._second_pass(
                *blocks[index].tensors(), batches[index], others
            )
            weights, before = blocks[index].weights, None
            if self._rate_factors is not None:
                before = weights.read_value()
            self._optimizers[index].apply([gradient], tf.distribute.get_strategy())
            if before is not None:  # Scaling the update equals scaling the learning rate.
                weights.assign(before + self._rate_factors * (weights - before))
            for variable, value in zip(blocks[index].state, state, strict=True):
                variable.assign(value)
            return values

        return ensemble.for_each_block(update)[0]

    def _differentiate(
        self, weights: tf.Tensor, state: list[tf.Tensor], batch: Batch, others: tf.Tensor
    ) -> tuple[tf.Tensor, list[tf.Tensor], Mapping[str, tf.Tensor]]:
        """A block's gradient, its updated state, and the loss.

        `others` are the other blocks' logits. The loss does not depend on the members' order.
        """
        ensemble, devices, count = self._ensemble, self._ensemble.devices, row_count(batch)

        def replica(share: Batch) -> tuple[tf.Tensor, list[tf.Tensor], Mapping[str, tf.Tensor]]:
            with tf.GradientTape() as network_tape:
                network_tape.watch(weights)
                own, next_state, penalty = ensemble.template.forward(
                    weights, state, share["images"], True
                )
            # `div` needs the whole batch, so every replica computes the loss on all the logits.
            batch_logits = tf.scatter_nd(share["rows"][:, None], own, (count, *own.shape[1:]))
            batch_logits = tf.distribute.get_replica_context().all_reduce("SUM", batch_logits)
            with tf.GradientTape() as loss_tape:
                loss_tape.watch(batch_logits)
                all_logits = tf.concat([batch_logits, others], 1)
                values = ensemble_loss(all_logits, batch["labels"], self._objective, self._gamma)
            logit_gradient = tf.gather(
                loss_tape.gradient(values["loss"], batch_logits), share["rows"]
            )
            penalty_weight = tf.constant(1 / (ensemble.size * devices.replicas), penalty.dtype)
            gradient = network_tape.gradient(
                [own, penalty], weights, [logit_gradient, penalty_weight]
            )
            return gradient, next_state, values

        gradient, *replicated = devices.run(
            replica, {"images": batch["images"], "rows": tf.range(count)}
        )
        return devices.total(gradient), *devices.first(replicated)
