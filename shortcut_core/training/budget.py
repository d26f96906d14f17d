"""Estimates a run's time and memory before it starts, and refuses a run that cannot fit."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import keras
import numpy as np
import tensorflow as tf

from shortcut_core.base.forecast import in_words
from shortcut_core.base.progress import say
from shortcut_core.base.resources import free_memory, require_memory
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.dataset import Dataset
from shortcut_core.models.cost import Cost, network_cost
from shortcut_core.runtime.devices import Batch, Devices
from shortcut_core.runtime.gpus import gpu_memory_bytes
from shortcut_core.training.network import Network
from shortcut_core.training.samplers import Order
from shortcut_core.training.step import ModelLearner

FORWARD_PASS = 1 / 3
"""The cost of inference, relative to a plain training step."""
_LONG_RUN_FLOPS = 2e12  # A shorter run would finish in the time needed to time it.
_TIMED_STEPS = 5


@dataclass(frozen=True)
class Workload:
    """One piece of a run's work. Methods that share a piece give it the same name.

    Attributes:
      name: Such as `baseline`.
      build: Makes the model that does the work.
      batch_size: The images in one of its steps.
      steps: Its cost, in plain training steps of that model and batch size.
      weight_copies: How many copies of the weights it holds, including the optimiser's state.
      kept_images: How many images' activations it holds at once, over all devices.
      advice: How to make it fit in memory.
      through_frozen: Whether it backpropagates through frozen layers.
      divided: Whether its weights are sharded over the devices, and not replicated.
    """

    name: str
    build: Callable[[], keras.Model]
    batch_size: int
    steps: float
    weight_copies: float = 5
    kept_images: float = 0
    advice: str = "Lower --batch_size or --image_size, or choose a smaller network."
    through_frozen: bool = False
    divided: bool = False


def classifier_workload(
    name: str,
    config: TrainConfig,
    dataset: Dataset,
    network: Network,
    step_cost: float = 1,
    needs_pixels: bool = False,
    through_frozen: bool = False,
) -> list[Workload]:
    """Returns the workload of training one classifier, at `step_cost` plain steps per step.

    The list is empty for a head on cached features, whose cost is negligible.
    """
    if network.encoder and not (needs_pixels or through_frozen or config.augment):
        return []
    count = len(dataset.splits["train"])
    order, batch = Order(count, config.batch_size, 0), min(count, config.batch_size)
    epochs = order.steps(config.epochs, config.min_steps) / order.steps_per_epoch
    steps, kept = step_cost * epochs * count / batch, math.ceil(step_cost) * batch
    return [
        Workload(
            name, network.example, batch, steps, kept_images=kept, through_frozen=through_frozen
        )
    ]


def free_bytes(devices: Devices) -> float:
    """Returns the memory available to each device. Logical CPUs share the computer's memory."""
    if "GPU" in devices.names[0]:
        return gpu_memory_bytes()
    return free_memory() / len(devices.names)


class Budget:
    """The memory and time of a run's workloads, each of which is repeated for `seeds` seeds."""

    def __init__(self, workloads: Sequence[Workload], seeds: int, devices: Devices) -> None:
        self._workloads = list({workload.name: workload for workload in workloads}.values())
        self._seeds, self._devices = seeds, devices
        self._cost: Callable[..., Cost] = cache(lambda build: network_cost(build()))

    def check_memory(self) -> None:
        """Raises UserError if the largest workload is estimated not to fit."""
        if not self._workloads:
            return
        largest = max(self._workloads, key=self._bytes)
        needed, free = self._bytes(largest), free_bytes(self._devices)
        require_memory(needed, free, "This run", "on each device", largest.advice)

    def say_duration(self) -> None:
        """Times a few steps of each model, and says how long all the training will take."""
        flops = sum(3 * w.steps * w.batch_size * self._cost(w.build).flops for w in self._workloads)
        if self._seeds * flops < _LONG_RUN_FLOPS:
            return
        timed = cache(self._step_seconds)
        seconds = sum(
            w.steps * timed(w.build, w.batch_size, w.through_frozen) for w in self._workloads
        )
        duration = in_words(self._seeds * seconds)
        say(f"Training will take about {duration}, judging by a few timed steps, plus scoring.")

    def _bytes(self, workload: Workload) -> float:
        cost = self._cost(workload.build)
        activations = workload.kept_images * cost.activation_bytes / self._devices.replicas
        holders = len(self._devices.names) if workload.divided else 1
        return workload.weight_copies * cost.weight_bytes / holders + activations

    def _step_seconds(
        self, build: Callable[[], keras.Model], batch_size: int, through_frozen: bool
    ) -> float:
        devices = self._devices
        with devices.strategy.scope(), devices.training_precision():
            model = build()

        def loss(model: keras.Model, batch: Batch) -> dict[str, tf.Tensor]:
            inputs = list(batch.values())
            outputs = model(inputs if len(inputs) > 1 else inputs[0], training=True)
            flat = tf.reshape(tf.cast(outputs, tf.float32), (tf.shape(outputs)[0], -1))
            return {"loss": tf.reduce_mean(tf.square(flat), 1)}

        rng, learner = np.random.default_rng(0), ModelLearner(model, loss, devices, TrainConfig())
        batch = {
            str(index): rng.random((batch_size, *given.shape[1:]), np.float32)
            for index, given in enumerate(model.inputs)
        }
        times = []
        for _ in range(1 + _TIMED_STEPS):
            start = time.monotonic()
            float(learner.step(batch)["loss"])
            times.append(time.monotonic() - start)
        seconds = statistics.median(times[1:])  # The first step includes tracing.
        # With a frozen backbone, the timed step has only a forward pass through it.
        frozen = len(model.trainable_variables) < len(model.variables) / 10
        return seconds / FORWARD_PASS if frozen and through_frozen else seconds
