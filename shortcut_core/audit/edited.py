"""Edits held-out images to have another class's cue, with controls, and verifies each edit."""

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
_LARGEST_EFFECT = 3.0  # In standard deviations. Larger effects separate classes no better.
_NEARLY_BEST = 0.75  # A measure counts if it has this share of the best measure's effect.
_DRAWS = 2  # Donors tried for each image, with each edit.
_BLOCK = 50
_SHIFTS = (0.005, 0.01, 0.02, 0.04, 0.07)  # Shares of the side.
_AS_LARGE = 0.8  # A control's share of the edit's pixel difference.


class _EditCheck:
    """Measures how far an edit has moved images from their own class's cue towards another's."""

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
        """From 0 to 1 for each image, averaged over the measures that separate its two classes.

        So an edit that changes only the measure quoted in the finding gets a low score.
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
        effects = np.minimum(np.abs(gap) / deviation, _LARGEST_EFFECT)
        separating = effects >= _NEARLY_BEST * effects.max()
        return float(np.clip(move[separating] / gap[separating], 0, 1).mean())


@dataclass(frozen=True)
class EditedImages:
    """Images whose cue an edit was verified to change. Every array has one row an image.

    Attributes:
      hosts: The original images.
      with_other: Each edited to have the cue of an image of another class.
      with_own: The controls: the same edit, with the cue of an image of the same class.
      donors: The position in the detection's split of the image that gave `with_other` its cue.
      unmoved: The classes that are left out because no edit could change their cue.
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
    """Tries the cue's test edits on up to `count` independent images, equally many a class.

    Args:
      detection: Its reading must have `test_edits` and `remeasure`.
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
    share_moved, images = _EditCheck(detection, donors, rng), hosts.images[:]
    with_other, with_own, chosen_donors = images.copy(), images.copy(), np.full(len(hosts), -1)

    def attempt(edit: Swap, rows: np.ndarray) -> None:
        own = hosts.labels[rows]
        other = donors.other_classes(own, rng)
        given, twins = donors.draw(other, rng), donors.draw(own, rng)
        edited, controls = (
            edit(images[rows], detection.split.images[d], rng) for d in (given, twins)
        )
        for restore in kept:
            edited, controls = (restore(some, images[rows], rng) for some in (edited, controls))
        moved = share_moved(controls, edited, own, other) >= MOVED_SHARE
        done = rows[moved]
        with_other[done], with_own[done], chosen_donors[done] = (
            edited[moved],
            controls[moved],
            given[moved],
        )

    for edit in bar(_DRAWS * detection.reading.test_edits, f"Editing {detection.cue.name}"):
        waiting = np.flatnonzero(chosen_donors < 0)
        for part in slices(len(waiting), _BLOCK):
            attempt(edit, waiting[part])
    labels = np.unique(hosts.labels).tolist()
    unmoved = [c for c in labels if np.mean(chosen_donors[hosts.labels == c] >= 0) < MOVABLE_SHARE]
    used = np.flatnonzero((chosen_donors >= 0) & ~np.isin(hosts.labels, unmoved))
    return {
        "hosts": positions[used],
        "with_other": with_other[used],
        "with_own": with_own[used],
        "donors": chosen_donors[used],
        "unmoved": np.array(unmoved, int),
    }


def _rms_difference(before: np.ndarray, after: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(after.astype(np.float32) - before))))


def large_controls(edited: EditedImages, spared: np.ndarray | None) -> np.ndarray:
    """The controls, shifted by up to 7% until they differ from the originals as much as the edits.

    A shift changes many pixels but no cue. The image's edge and the mask `spared` are not shifted.
    """
    controls, shape = edited.with_own.copy(), edited.with_own.shape[1:3]
    fixed = (ring(*shape) if spared is None else ring(*shape) | spared)[..., None]
    for index, host in enumerate(edited.hosts.images[:]):
        size, control = _rms_difference(host, edited.with_other[index]), edited.with_own[index]
        for pixels in sorted({max(1, round(share * min(shape))) for share in _SHIFTS}):
            if _rms_difference(host, controls[index]) >= _AS_LARGE * size:
                break
            controls[index] = np.where(fixed, control, np.roll(control, (pixels, pixels), (0, 1)))
    return controls
