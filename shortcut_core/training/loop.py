"""The training loop for any learner, with progress bars, logs, checkpoints and resuming."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import bar
from shortcut_core.base.rows import prefetched
from shortcut_core.runtime.devices import Batch
from shortcut_core.runtime.stages import Stage
from shortcut_core.training.checkpoints import load_variables, save_variables

History = list[dict[str, float]]
CHECKPOINT = "checkpoint.npz"
WEIGHTS = "weights.npz"


class Learner(Protocol):
    """Takes training steps for a single model or for an ensemble."""

    @property
    def variables(self) -> Sequence[Any]:
        """Everything that a step changes, the optimiser's state included."""

    def step(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        """Takes one step, and returns named means over the whole batch, including `loss`."""


@dataclass
class _Progress:
    step: int = 0
    history: History = field(default_factory=list)
    sums: dict[str, float] = field(default_factory=dict)  # Since the last row of the history.

    def close_period(self, extra: Mapping[str, float]) -> dict[str, float]:
        steps = self.step - (self.history[-1]["step"] if self.history else 0)
        row = {
            "step": self.step,
            **{name: total / steps for name, total in self.sums.items()},
            **extra,
        }
        self.history.append(row)
        self.sums = {}
        return row


@dataclass(frozen=True)
class Training:
    """Everything that the training loop needs.

    Attributes:
      learner: What is trained.
      batch_at: Returns a step's batch, which must depend only on the step number.
      steps: How many steps the whole training takes.
      period: The number of steps between rows of the history.
      result: The variables to store at the end.
      measure: Returns more values for each row, such as validation accuracy.
      keep_best: The name of one of `measure`'s values. If given, the checkpoint with the best value
        is the result. Ties go to the lowest `validation_loss`.
      earlier: The history of the learner's previous training, if this continues it.
    """

    learner: Learner
    batch_at: Callable[[int], Batch]
    steps: int
    period: int
    result: Sequence[Any]
    measure: Callable[[], Mapping[str, float]] = dict
    keep_best: str | None = None
    earlier: Sequence[dict[str, float]] = ()


def load_trained(
    stage: Stage, variables: Sequence[Any], prepare: Callable[[], Training], name: str = WEIGHTS
) -> History:
    """Finishes the stage's training if needed, and loads its result into `variables`.

    `prepare` is called only if there is training to do.
    """
    if not stage.has(name):
        result, history = _run_steps(prepare(), stage)
        with stage.writing(name) as scratch:
            save_variables(scratch, result, history)
    stage.discard(CHECKPOINT)
    return load_variables(stage.path(name), variables)


class _Snapshot:
    """A snapshot of a variable's value, which can be checkpointed like a variable."""

    def __init__(self, variable: Any) -> None:
        self._value = np.array(variable.numpy())

    def numpy(self) -> np.ndarray:
        return self._value

    def assign(self, value: np.ndarray) -> None:
        self._value = np.array(value)


def merit(row: Mapping[str, float], measure: str) -> tuple[float, float]:
    """Returns a sort key for a row of the history. A higher key is a better checkpoint.

    Ties on `measure` are broken by validation loss. They are common: the accuracy of a group of two
    images has only three possible values.
    """
    value = -row[measure] if measure.endswith("loss") else row[measure]
    return value, -row.get("validation_loss", math.inf)


def best_row(history: History, measure: str) -> dict[str, float]:
    """Returns the history's row for the best checkpoint."""
    return max(history, key=lambda row: merit(row, measure))


def _run_steps(training: Training, stage: Stage) -> tuple[Sequence[Any], History]:
    """Runs the training steps, resuming from the stage's checkpoint if it has one."""
    learner, steps, workspace = training.learner, training.steps, stage.workspace
    best = [_Snapshot(variable) for variable in training.result] if training.keep_best else []
    checkpointed, progress = [*learner.variables, *best], _Progress()
    if training.earlier:
        progress = _Progress(int(training.earlier[-1]["step"]), list(training.earlier))
    if stage.has(CHECKPOINT):
        progress = _Progress(**load_variables(stage.path(CHECKPOINT), checkpointed))
    stopwatch = workspace.devices.stopwatch
    batches = prefetched(training.batch_at, range(progress.step, steps))
    logs = tf.summary.create_noop_writer()
    if workspace.devices.is_chief:
        logs = tf.summary.create_file_writer(
            str(workspace.folder / "tensorboard" / stage.folder.name)
        )
    saved_at, waiting_since = time.monotonic(), time.monotonic()
    try:
        with bar(batches, stage.title, steps, progress.step) as progress_bar:
            for batch in progress_bar:
                stopwatch.seconds["waiting_for_input"] += time.monotonic() - waiting_since
                with stopwatch.timed("steps"):
                    values = {name: float(value) for name, value in learner.step(batch).items()}
                if not math.isfinite(values["loss"]):
                    raise FloatingPointError(f"the loss is {values['loss']}")
                progress.step += 1
                progress.sums = {k: progress.sums.get(k, 0.0) + v for k, v in values.items()}
                if progress.step % training.period == 0 or progress.step == steps:
                    row = progress.close_period(training.measure())
                    if training.keep_best and row is best_row(progress.history, training.keep_best):
                        for copy, variable in zip(best, training.result, strict=True):
                            copy.assign(variable.numpy())
                    shown = {name: value for name, value in row.items() if name != "step"}
                    progress_bar.set_postfix(shown, refresh=False)
                    with logs.as_default(progress.step):
                        for name, value in shown.items():
                            tf.summary.scalar(name, value)
                due = time.monotonic() - saved_at >= workspace.checkpoint_seconds
                if due and workspace.devices.is_chief and progress.step < steps:
                    with files.atomic_write(stage.path(CHECKPOINT)) as scratch:
                        save_variables(scratch, checkpointed, asdict(progress))
                    saved_at = time.monotonic()
                waiting_since = time.monotonic()
    except FloatingPointError as problem:
        kept = ""
        if stage.path(CHECKPOINT).exists():
            kept = f" The last good checkpoint is {stage.path(CHECKPOINT)}."
        raise UserError(
            f"{stage.title} stopped at step {progress.step + 1}: {problem}.{kept}\nLower the "
            "learning rate or the loss's weight, and give a new --out."
        ) from None
    finally:
        logs.close()
    return best or training.result, progress.history
