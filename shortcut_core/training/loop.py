"""The one training loop: progress, logs, checkpoints and resuming, around any learner's step."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

import tensorflow as tf

from shortcut_core import files
from shortcut_core.devices import Batch
from shortcut_core.errors import UserError
from shortcut_core.progress import bar
from shortcut_core.rows import prefetched
from shortcut_core.stages import Stage
from shortcut_core.training.checkpoints import load_variables, save_variables

History = list[dict[str, float]]
CHECKPOINT = "checkpoint.npz"


class Learner(Protocol):
    @property
    def variables(self) -> Sequence[Any]:
        """Everything that a step changes, the optimiser's state included."""

    def step(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        """Takes one step, and returns named means over the whole batch. One is `loss`."""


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


def run_steps(
    learner: Learner,
    batch_at: Callable[[int], Batch],
    steps: int,
    stage: Stage,
    period: int,
    measure: Callable[[], Mapping[str, float]] = dict,
    earlier: History | None = None,
) -> History:
    """Trains from the stage's checkpoint, if it has one, until `steps` steps are done.

    Args:
      learner: What is trained.
      batch_at: The batch of each step, which must depend on nothing but the step.
      steps: How many steps the whole training takes.
      stage: Holds the checkpoint. Call `stage.discard(CHECKPOINT)` once the results are stored.
      period: Steps between rows of the history.
      measure: Gives more values for each row, such as validation accuracy.
      earlier: The history of training that the learner has had, which this continues.
    """
    workspace, progress = stage.workspace, _Progress()
    if earlier:
        progress = _Progress(int(earlier[-1]["step"]), list(earlier))
    if stage.has(CHECKPOINT):
        progress = _Progress(**load_variables(stage.path(CHECKPOINT), learner.variables))
    batches = prefetched(batch_at, range(progress.step, steps))
    logs = tf.summary.create_noop_writer()
    if workspace.devices.is_chief:
        logs = tf.summary.create_file_writer(
            str(workspace.folder / "tensorboard" / stage.folder.name)
        )
    saved_at, waiting_since = time.monotonic(), time.monotonic()
    try:
        with bar(batches, stage.title, steps, progress.step) as progress_bar:
            for batch in progress_bar:
                workspace.devices.stopwatch.seconds["waiting_for_input"] += (
                    time.monotonic() - waiting_since
                )
                with workspace.devices.stopwatch.timed("steps"):
                    values = {name: float(value) for name, value in learner.step(batch).items()}
                if not math.isfinite(values["loss"]):
                    raise FloatingPointError(f"the loss is {values['loss']}")
                progress.step += 1
                progress.sums = {k: progress.sums.get(k, 0.0) + v for k, v in values.items()}
                if progress.step % period == 0 or progress.step == steps:
                    row = progress.close_period(measure())
                    shown = {name: value for name, value in row.items() if name != "step"}
                    progress_bar.set_postfix(shown, refresh=False)
                    with logs.as_default(progress.step):
                        for name, value in shown.items():
                            tf.summary.scalar(name, value)
                due = time.monotonic() - saved_at >= workspace.checkpoint_seconds
                if due and workspace.devices.is_chief and progress.step < steps:
                    with files.atomic_write(stage.path(CHECKPOINT)) as scratch:
                        save_variables(scratch, learner.variables, asdict(progress))
                    saved_at = time.monotonic()
                waiting_since = time.monotonic()
    except FloatingPointError as problem:
        kept = f" The last good checkpoint is {stage.path(CHECKPOINT)}." * stage.has(CHECKPOINT)
        raise UserError(
            f"{stage.title} stopped at step {progress.step + 1}: {problem}.{kept}\n"
            "Lower the learning rate or the loss's weight, in a new run folder."
        ) from None
    finally:
        logs.close()
    return progress.history
