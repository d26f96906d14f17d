"""Held-out images with another class's cue, their controls, and the check that the cue moved."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortcut_core.audit.detection import Detection
from shortcut_core.audit.donors import Donors
from shortcut_core.audit.stored import Arrays, stored_arrays
from shortcut_core.base.progress import bar
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import slices
from shortcut_core.config.thresholds import MOVABLE_SHARE, MOVED_SHARE
from shortcut_core.cues.background import ring
from shortcut_core.cues.cue import Swap
from shortcut_core.data.balancing import evenly, one_of_each
from shortcut_core.data.dataset import Split
from shortcut_core.runtime.stages import Stage

_TYPICAL_IMAGES = 30  # Of each class.
_DECISIVE_EFFECT = 3.0  # In deviations. Beyond it, measures tell two classes equally well.
_TELLING = 0.75  # Of the best measure's effect.
_DRAWS = 2  # Donors tried for each image, with each edit.
_BLOCK = 50
_SHIFTS = (0.005, 0.01, 0.02, 0.04, 0.07)  # Shares of the side.
_AS_LARGE = 0.8


class Progress:
    """Says how far an edit has taken images from their own class's cue towards another's."""

    def __init__(self, detection: Detection, donors: Donors, rng: np.random.Generator) -> None:
        assert detection.reading.remeasure is not None
        self._measure, self._is_embedding = (
            detection.reading.remeasure,
            detection.reading.embedding is not None,
        )
        self._typical = {
            label: self._measure(
                detection.split.images[np.sort(rng.permutation(usual)[:_TYPICAL_IMAGES])]
            )
            for label, usual in donors.usual.items()
        }

    def __call__(
        self, controls: np.ndarray, edited: np.ndarray, own: np.ndarray, other: np.ndarray
    ) -> np.ndarray:
        """From 0 to 1 for each image, as a mean over all the measures that tell its two classes.

        An edit that moves the measure that the audit quoted, and leaves the rest, scores low.
        """
        moves = self._measure(edited) - self._measure(controls)
        return np.array(list(map(self._share, moves, own.tolist(), other.tolist())))

    def _share(self, move: np.ndarray, own: int, other: int) -> float:
        start, goal = self._typical[own], self._typical[other]
        gap = goal.mean(0) - start.mean(0)
        if not gap.any():
            return 0.0
        if self._is_embedding:
            return float(np.clip(move @ gap / (gap @ gap), 0, 1))
        deviation = np.sqrt((start.var(0) + goal.var(0)) / 2) + 1e-9
        effects = np.minimum(np.abs(gap) / deviation, _DECISIVE_EFFECT)
        telling = effects >= _TELLING * effects.max()
        return float(np.clip(move[telling] / gap[telling], 0, 1).mean())


@dataclass(frozen=True)
class EditedImages:
    """Images in which an edit was seen to move a cue. Every array has one row an image.

    Attributes:
      hosts: The images as they are.
      with_other: Each with the cue of an image of another class.
      with_own: The control: the same edit, with an image of its own class.
      donors: The position in the detection's split of the image that gave `with_other` its cue.
      unmoved: The classes that are left out, as no edit could change their cue.
    """

    hosts: Split
    with_other: np.ndarray
    with_own: np.ndarray
    donors: np.ndarray
    unmoved: tuple[int, ...]


def edit_images(
    detection: Detection,
    held_out: Split,
    count: int,
    seed: int,
    kept: Sequence[Detection] = (),
    stage: Stage | None = None,
) -> EditedImages:
    """Tries the cue's test edits on up to `count` independent images, as many from each class.

    Args:
      detection: Of a cue that has test edits.
      held_out: The images to choose from.
      count: How many to try.
      seed: For the choice of images and donors.
      kept: Other cues that the edit must not change. Their swaps restore them afterwards.
      stage: The audit's stage, which keeps the edited images.
    """
    cues, swaps = [one.identity for one in (detection, *kept)], [k.swap for k in kept if k.swap]
    inputs = [cues, held_out.fingerprint(), held_out.sources.tolist(), count, seed]
    made = stored_arrays(
        stage, "edits", inputs, lambda: _edits(detection, held_out, count, seed, swaps)
    )
    return EditedImages(
        held_out.take(made["hosts"]),
        made["with_other"],
        made["with_own"],
        made["donors"],
        tuple(made["unmoved"].tolist()),
    )


def _edits(
    detection: Detection, held_out: Split, count: int, seed: int, kept: Sequence[Swap]
) -> Arrays:
    """The fields of EditedImages, with the hosts as positions in `held_out`."""
    rng, donors = generator("edits", seed, detection.cue.name), Donors(detection)
    distinct = one_of_each(held_out.labels, held_out.sources)
    distinct = distinct[np.isin(held_out.labels[distinct], list(donors.usual))]
    positions = distinct[evenly(held_out.labels[distinct], count, rng)]
    hosts = held_out.take(positions)
    progress, images = Progress(detection, donors, rng), hosts.images[:]
    with_other, with_own, givers = images.copy(), images.copy(), np.full(len(hosts), -1)

    def attempt(edit: Swap, rows: np.ndarray) -> None:
        own = hosts.labels[rows]
        other = donors.other_classes(own, rng)
        given, twins = donors.draw(other, rng), donors.draw(own, rng)
        edited, controls = (
            edit(images[rows], detection.split.images[d], rng) for d in (given, twins)
        )
        for restore in kept:
            edited, controls = (restore(some, images[rows], rng) for some in (edited, controls))
        moved = progress(controls, edited, own, other) >= MOVED_SHARE
        done = rows[moved]
        with_other[done], with_own[done], givers[done] = (
            edited[moved],
            controls[moved],
            given[moved],
        )

    for edit in bar(_DRAWS * detection.reading.test_edits, f"Editing {detection.cue.name}"):
        waiting = np.flatnonzero(givers < 0)
        for part in slices(len(waiting), _BLOCK):
            attempt(edit, waiting[part])
    labels = np.unique(hosts.labels).tolist()
    unmoved = [c for c in labels if np.mean(givers[hosts.labels == c] >= 0) < MOVABLE_SHARE]
    used = np.flatnonzero((givers >= 0) & ~np.isin(hosts.labels, unmoved))
    return {
        "hosts": positions[used],
        "with_other": with_other[used],
        "with_own": with_own[used],
        "donors": givers[used],
        "unmoved": np.array(unmoved, int),
    }


def _change(before: np.ndarray, after: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(after.astype(np.float32) - before))))


def large_controls(edited: EditedImages, spared: np.ndarray | None) -> np.ndarray:
    """The controls, with their middles shifted by up to 7% until they are as large a change.

    A shift changes many pixels and no cue. The edge, and the mask `spared`, stay where they are.
    """
    controls, shape = edited.with_own.copy(), edited.with_own.shape[1:3]
    fixed = (ring(*shape) if spared is None else ring(*shape) | spared)[..., None]
    for index, host in enumerate(edited.hosts.images[:]):
        size, control = _change(host, edited.with_other[index]), edited.with_own[index]
        for pixels in sorted({max(1, round(share * min(shape))) for share in _SHIFTS}):
            if _change(host, controls[index]) >= _AS_LARGE * size:
                break
            controls[index] = np.where(fixed, control, np.roll(control, (pixels, pixels), (0, 1)))
    return controls
