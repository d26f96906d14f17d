"""Chooses a tf.distribute strategy, and runs functions of a batch under it."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shortcut_core.base.errors import UserError
from shortcut_core.base.forecast import Forecast
from shortcut_core.base.progress import Stopwatch, say
from shortcut_core.config.runtime import RuntimeConfig

Batch = Mapping[str, Any]
"""Named arrays or tensors, each with one row per example."""
Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]
"""Compiles a function with XLA, or returns it unchanged if XLA is off."""

_say_once = cache(say)


@dataclass(frozen=True)
class Devices:
    """A run's devices and distribution strategy, with its XLA and precision choices."""

    strategy: tf.distribute.Strategy
    names: tuple[str, ...]  # This process's devices.
    is_chief: bool = True
    workers: int = 1
    xla: bool = False
    xla_is_optional: bool = False  # Under --xla=auto, code that XLA rejects runs uncompiled.
    mixed_precision: bool = False
    stopwatch: Stopwatch = dataclasses.field(default_factory=Stopwatch)
    forecast: Forecast = dataclasses.field(default_factory=Forecast)
    loaded: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False, compare=False)
    """A cache of the frozen networks on these devices, so that none is loaded twice."""

    @property
    def replicas(self) -> int:
        """How many devices, over all workers, share each batch."""
        return int(self.strategy.num_replicas_in_sync)

    @property
    def is_one_cpu(self) -> bool:
        """Whether all the work is done by one CPU device, which has all the cores."""
        return self.replicas == 1 and "CPU" in self.names[0]

    @property
    def precision(self) -> str:
        """The dtype that first-order training steps compute in."""
        return "bfloat16" if self.mixed_precision else "float32"

    def for_second_order(self) -> "Devices":
        """Returns these devices in float32 and without XLA, for steps with second derivatives.

        XLA's second derivative of max-pooling is approximate, and does not exist in bfloat16.
        """
        return dataclasses.replace(self, xla=False, mixed_precision=False)

    @contextmanager
    def training_precision(self) -> Iterator[None]:
        """Layers built in this block use mixed bfloat16 if it is on. Weights stay float32."""
        before = keras.config.dtype_policy()
        keras.config.set_dtype_policy("mixed_bfloat16" if self.mixed_precision else before)
        try:
            yield
        finally:
            keras.config.set_dtype_policy(before)

    def graph(self, function: Callable[[Batch, Compiler], Any]) -> Callable[[Batch], Any]:
        """Traces `function(batch, compiler)` as a graph that takes a batch.

        `function` should apply `compiler` to each replica's work. XLA cannot compile strategy.run
        itself, but it can compile the function that a replica runs.
        """
        plain = traced_once(lambda batch: function(batch, lambda work: work))
        if not self.xla:
            return plain
        compiler = partial(tf.function, jit_compile=True, autograph=False)
        compiled, chosen = traced_once(lambda batch: function(batch, compiler)), None

        def call(batch: Batch) -> Any:
            nonlocal chosen
            if chosen is not None:
                return chosen(batch)
            try:
                outputs, chosen = compiled(batch), compiled
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
                outputs, chosen = plain(batch), plain  # If this fails too, XLA was not the cause.
                if not self.xla_is_optional:
                    raise UserError(
                        f"XLA cannot compile this model: {error.message.splitlines()[0][:200]}\n"
                        "Use --xla=auto or --xla=off."
                    ) from None
                _say_once("XLA cannot compile a part of this model, so that part runs without XLA.")
            return outputs

        return call

    def filled(self, batch: Batch) -> Batch:
        """Repeats a batch that has fewer rows than there are replicas. Its means are unchanged."""
        if len(next(iter(batch.values()))) >= self.replicas:
            return batch
        return {name: np.concatenate([rows] * self.replicas) for name, rows in batch.items()}

    def run(self, function: Callable[[Batch], Any], batch: Batch) -> Any:
        """Runs `function` on each replica, with a contiguous and nearly equal share of the rows."""
        if self.replicas == 1:
            return self.strategy.run(function, (batch,))
        count = row_count(batch)

        def share(context: tf.distribute.experimental.ValueContext) -> Batch:
            turn = context.replica_id_in_sync_group
            rounding = self.replicas - 1  # Rounds up, so that the first shares are the longer ones.
            start, stop = ((count * edge + rounding) // self.replicas for edge in (turn, turn + 1))
            return {name: rows[start:stop] for name, rows in batch.items()}

        shares = self.strategy.experimental_distribute_values_from_function(share)
        return self.strategy.run(function, (shares,))

    def gather(self, outputs: Any) -> Any:
        """Concatenates the replicas' rows in their original order."""
        if self.replicas == 1:
            return outputs

        def joined(rows: Any) -> tf.Tensor:
            if self.first(rows).dtype != tf.uint8:
                return self.strategy.gather(rows, axis=0)
            wide = self.strategy.run(tf.cast, (rows, tf.float32))  # Collectives reject uint8.
            return tf.cast(self.strategy.gather(wide, axis=0), tf.uint8)

        return tf.nest.map_structure(joined, outputs)

    def total(self, values: Any) -> Any:
        """Sums values over the replicas."""
        return tf.nest.map_structure(lambda v: self.strategy.reduce("SUM", v, axis=None), values)

    def first(self, values: Any) -> Any:
        """Returns this process's first replica's copy of values that all replicas share."""
        return self.strategy.experimental_local_results(values)[0]

    def unreplicated(self) -> "Devices":
        """Returns the same devices without a strategy, for work on the first device only."""
        return dataclasses.replace(self, strategy=tf.distribute.get_strategy())

    def rowwise(self, function: Callable[[Batch], Any]) -> Callable[[Batch], Any]:
        """Distributes a function that treats rows independently. It takes and returns NumPy."""
        spread = self.graph(
            lambda batch, compiler: self.gather(self.run(compiler(function), batch))
        )

        def call(batch: Batch) -> Any:
            count = len(next(iter(batch.values())))
            return tf.nest.map_structure(
                lambda rows: rows.numpy()[:count], spread(self.filled(batch))
            )

        return call

    def on_any_worker(self, marks: np.ndarray) -> np.ndarray:
        """Returns the elementwise OR of `marks` over the workers. All workers must call it."""
        if self.workers == 1:
            return marks
        return self.total(self.strategy.run(lambda: tf.constant(marks, tf.float32))).numpy() > 0

    def barrier(self) -> None:
        """Waits for the other workers."""
        if self.workers > 1:
            self.total(self.strategy.run(lambda: tf.constant(1.0))).numpy()


def row_count(batch: Batch) -> tf.Tensor:
    """Returns the number of examples in a batch of tensors."""
    return tf.shape(next(iter(batch.values())))[0]


def traced_once(function: Callable[[Batch], Any]) -> Callable[[Batch], Any]:
    """Returns a tf.function that is traced once, for batches of any length."""
    graph = None

    def call(batch: Batch) -> Any:
        nonlocal graph
        if graph is None:
            specs = {k: tf.TensorSpec((None, *v.shape[1:]), v.dtype) for k, v in batch.items()}
            graph = tf.function(function, autograph=False).get_concrete_function(specs)
        return graph({name: tf.convert_to_tensor(rows) for name, rows in batch.items()})

    return call


def open_devices(settings: RuntimeConfig) -> Devices:
    """Sets up the devices and the strategy.

    Call it before any other TensorFlow work, since devices cannot be changed once TensorFlow's
    runtime has started.
    """
    chosen = (settings.devices.strip().lower(), settings.memory_growth)
    strategy, names = _strategy(settings.strategy, *chosen)
    resolver = strategy.cluster_resolver if settings.strategy == "multi_worker" else None
    is_chief, workers = True, 1
    if resolver is not None:
        jobs = resolver.cluster_spec().as_dict()
        workers = sum(len(jobs.get(job, ())) for job in ("chief", "worker"))
        is_chief = (resolver.task_type, resolver.task_id) == (
            "chief" if "chief" in jobs else "worker",
            0,
        )
    # NVIDIA's GPUs would otherwise round the inputs of float32 matrix products to 10 bits.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    if settings.deterministic:
        tf.config.experimental.enable_op_determinism()
    gpus = tf.config.get_visible_devices("GPU") if "GPU" in names[0] else []
    details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
    capabilities = [detail.get("compute_capability", (0, 0)) for detail in details]
    choices = choose_compilation(settings, capabilities, strategy.num_replicas_in_sync)
    return Devices(strategy, names, is_chief, workers, **choices)


def choose_compilation(
    settings: RuntimeConfig, capabilities: Sequence[tuple[int, int]], replicas: int
) -> dict[str, Any]:
    """Resolves `auto` for XLA and for precision, given each GPU's compute capability."""
    has_bfloat16 = bool(capabilities) and min(capabilities) >= (8, 0)
    one_gpu = bool(capabilities) and replicas == 1
    return {
        "xla": one_gpu if settings.xla == "auto" else settings.xla == "on",
        "xla_is_optional": settings.xla == "auto",
        "mixed_precision": (
            has_bfloat16 if settings.mixed_precision == "auto" else settings.mixed_precision == "on"
        ),
    }


@cache
def _strategy(
    kind: str, devices: str, memory_growth: bool
) -> tuple[tf.distribute.Strategy, tuple[str, ...]]:
    names = _configure(devices, memory_growth)
    if kind == "multi_worker":
        if not os.environ.get("TF_CONFIG"):
            raise UserError("--strategy=multi_worker needs TF_CONFIG. See docs/guides/devices.md.")
        try:
            own = names if "GPU" in names[0] else names[:1]
            return tf.distribute.MultiWorkerMirroredStrategy(), own
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"TF_CONFIG is not valid: {error}. See docs/guides/devices.md."
            ) from None
    if kind == "mirrored" or (kind == "auto" and len(names) > 1):
        return _mirrored(names), names
    return tf.distribute.get_strategy(), names[:1]


@cache
def _mirrored(names: tuple[str, ...]) -> tf.distribute.Strategy:
    """Caches the strategy, since the collective keys of two in one process would collide."""
    return tf.distribute.MirroredStrategy(names)


def _configure(devices: str, memory_growth: bool) -> tuple[str, ...]:
    gpus = tf.config.list_physical_devices("GPU")
    logical_cpus = 1
    if match := re.fullmatch(r"cpu(?::([1-9]\d?))?", devices):
        gpus, logical_cpus = [], int(match[1] or 1)
    elif devices:
        numbers = [part.strip().removeprefix("gpu:") for part in devices.split(",")]
        if not all(number.isdecimal() and int(number) < len(gpus) for number in numbers):
            raise UserError(
                f"--devices={devices} does not fit this computer, which has {len(gpus)} GPUs. "
                "Give GPU numbers such as 0,1, or cpu:N."
            )
        gpus = [gpus[number] for number in sorted(set(map(int, numbers)))]
    try:
        if devices:
            tf.config.set_visible_devices(gpus, "GPU")
        if logical_cpus > 1:
            parts = [tf.config.LogicalDeviceConfiguration()] * logical_cpus
            tf.config.set_logical_device_configuration(
                tf.config.list_physical_devices("CPU")[0], parts
            )
        for gpu in tf.config.get_visible_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, memory_growth)
    except RuntimeError:
        if devices:
            raise UserError(
                f"TensorFlow has already started, so devices={devices} cannot be set up. "
                "Choose devices in a new process, before any other TensorFlow work."
            ) from None
    if count := len(tf.config.get_visible_devices("GPU")):
        return tuple(f"/GPU:{number}" for number in range(count))
    return tuple(f"/CPU:{number}" for number in range(logical_cpus))
