"""What `export` returns, and how the command line prints it."""

from dataclasses import dataclass, field
from pathlib import Path

from shortcut_core.config.settings import MIN_GROUP_SIZE
from shortcut_core.models.portable.snippet import REQUIREMENTS
from shortcut_core.models.threshold import Threshold
from shortcut_core.report.page import Table
from shortcut_core.runs.temporary import TemporaryFolder, owner_of
from shortcut_tools.exporting.fidelity import GroupScore

_ROWS_SHOWN = 30


@dataclass(frozen=True, repr=False)
class ExportResult:
    """An exported file that has passed its check against the source model.

    Attributes:
      path: The file. In a temporary folder, it lasts as long as this result or the run's.
      format: tflite or onnx.
      size: Its size in bytes.
      seconds: The median CPU time for one image on one thread of this computer.
      classes: The class names that it carries, in output order.
      threshold: The decision threshold that it applies, if any.
      groups: Its accuracy and the source model's, on all held-out images and on each group.
      snippet: A Python program that runs the file with only its runtime and Pillow.

    Example:
      file = shortcut_tools.export("run/models/small", format="onnx", int8=True)
      print(file.path, file.size, file.seconds, file.groups[0].file_accuracy)
    """

    path: Path
    format: str
    size: int
    seconds: float
    classes: tuple[str, ...]
    threshold: Threshold | None
    groups: tuple[GroupScore, ...]
    snippet: str
    _temporary: TemporaryFolder | None = field(default=None, init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_temporary", owner_of(self.path))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<ExportResult {self.path}: {self._cost}>"

    @property
    def _cost(self) -> str:
        size = f"{self.size / 1e6:.1f} MB" if self.size >= 1e5 else f"{self.size / 1e3:.0f} kB"
        return f"{size}, {1000 * self.seconds:.{1 if self.seconds >= 1e-3 else 3}f} ms an image"

    @property
    def summary(self) -> str:
        """The size, the time, the table of groups and the snippet, as the command prints them."""
        overall = self.groups[0]
        opening = (
            f"Wrote {self.path}: {self._cost} on one core. It gives the model's class for "
            f"{overall.images - overall.changed:,} of {overall.images:,} held-out images."
        )
        if self.threshold:
            opening += (
                f" It decides {self.threshold.label!r} from a probability of "
                f"{self.threshold.value:.4g}."
            )
        running = f"To run it, `pip install {REQUIREMENTS[self.format]}`, and then in Python:"
        return "\n\n".join([opening, groups_text(self.groups), running, self.snippet.rstrip()])


def groups_text(scores: tuple[GroupScore, ...]) -> str:
    """The scores as a table. Of very many groups, those that lose most are shown."""
    overall, *groups = scores
    worst = sorted(groups, key=lambda score: (not score.counted, -score.loss))[:_ROWS_SHOWN]
    shown = [overall, *(score for score in groups if score in worst)]
    rows = [
        [
            score.group,
            f"{score.images:,}",
            f"{100 * score.source_accuracy:.1f}",
            f"{100 * score.file_accuracy:.1f}",
            f"{100 * score.loss:z.1f}" if score.counted else "n/a",
        ]
        for score in shown
    ]
    caption = (
        "Accuracy in %. The estimated loss, in points, also counts answers that only moved towards "
        "a wrong class."
    )
    if not all(score.counted for score in shown):
        caption += f" It needs {MIN_GROUP_SIZE} images."
    if len(worst) < len(groups):
        caption += f" Of {len(groups):,} groups, the {len(worst)} that lose most are shown."
    table = Table(caption, ["group", "images", "model", "file", "estimated loss"], rows)
    return f"{table.caption}\n{table.text()}"
