"""Measures how often `evaluate` raises an alarm on batches of 100 real images.

usage: python scripts/benchmarks/monitoring.py OUT.json DATA_DIR BACKBONE...

It takes about 6 minutes with mobilenet. Each image is encoded once, and the check is then run on
the features as `evaluate` runs it. No batch holds a training or validation image. Batches of one
draw overlap, since they come from the few hundred images that remain.
"""

import dataclasses
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageFilter

from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import ComputedRows, Rows
from shortcut_core.config.settings import RunSettings
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.images.pixels import to_bytes
from shortcut_core.data.images.reading import to_pillow
from shortcut_core.data.splits.carving import sample_positions
from shortcut_core.encoders.opening import open_encoder
from shortcut_core.models.familiarity import Familiar
from shortcut_core.monitoring.drift import check_batch, status_of
from shortcut_core.monitoring.measures import measure_pixels
from shortcut_core.monitoring.record import Sample
from shortcut_core.monitoring.recording import fit_record
from shortcut_core.runtime.devices import open_devices
from shortcut_tools.benchmarking import expert_sources, experts, public_sets

SIDE, BATCH, SEEDS, BATCHES = 224, 100, (0, 1, 2), 20
EDITED = 250  # Of each group of an expert task. BAR has a quarter as many of each class.
MAIN_CLASS = 0.9  # The share of one class in a batch whose classes' shares have changed.
BAR_TRAINED, BAR_VALIDATION = 1200, 0.1
EDITS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "dimmed": lambda image: to_bytes(0.7 * image),
    "blurred": lambda image: np.asarray(to_pillow(image).filter(ImageFilter.GaussianBlur(1))),
}
# The share of each class that has its usual condition, whether the record is told the conditions,
# and whether it rests on the validation images alone, as for a network that was trained whole.
VARIANTS = [(0.95, True, False), (0.95, False, False), (0.95, True, True)]
VARIANTS += [(0.9, False, False), (1.0, False, False)]
Encode = Callable[[Rows], np.ndarray]


@dataclass(frozen=True)
class Pool:
    """Encoded images. Each has a condition, and its digest as its source."""

    sample: Sample
    codes: np.ndarray

    @classmethod
    def of(cls, split: Split, codes: np.ndarray, encode: Encode, edit: str = "") -> "Pool":
        def edited(rows: np.ndarray) -> np.ndarray:
            return np.stack([EDITS[edit](image) for image in split.images[rows]])

        images = ComputedRows(split.images.shape, edited) if edit else split.images
        sample = Sample(encode(images), measure_pixels(images), split.digests, split.labels)
        return cls(sample, codes)

    def take(self, rows: np.ndarray) -> "Pool":
        return Pool(self.sample.take(rows), self.codes[rows])

    def without(self, other: "Pool") -> "Pool":
        return self.take(np.flatnonzero(~np.isin(self.sample.sources, other.sample.sources)))

    def draw(self, shares: np.ndarray, rng: np.random.Generator) -> Sample:
        """A batch with about `shares` [C, K] of the groups. A group that runs out is repeated."""
        counts = rng.multinomial(BATCH, shares.ravel() / shares.sum()).reshape(shares.shape)
        rows = []
        for (label, code), count in np.ndenumerate(counts):
            members = np.flatnonzero((self.sample.labels == label) & (self.codes == code))
            rows.append(np.resize(rng.permutation(members), count))
        return self.sample.take(np.concatenate(rows))


@dataclass(frozen=True)
class Draw:
    """One seed's training images, and the pool and the groups' shares of each kind of batch."""

    trained: Pool
    is_validation: np.ndarray
    batches: dict[str, tuple[Pool, list[np.ndarray]]]


def with_main_class(shares: np.ndarray) -> list[np.ndarray]:
    """Each class in turn is most of the batch, and keeps its own mix of conditions."""
    within, others = shares / shares.sum(1, keepdims=True), (1 - MAIN_CLASS) / (len(shares) - 1)
    return [within * np.where(main, MAIN_CLASS, others)[:, None] for main in np.eye(len(shares))]


def edited_pools(split: Split, codes: np.ndarray, encode: Encode, each: int) -> dict[str, Pool]:
    """Each edit of up to `each` images of every group."""
    counts = np.full((split.labels.max() + 1, codes.max() + 1), each)
    rows = experts.draw_groups(split.labels, codes, counts, np.argsort(split.digests))
    return {edit: Pool.of(split.take(rows), codes[rows], encode, edit) for edit in EDITS}


def expert_draws(
    data: expert_sources.ExpertData, root: Path, encode: Encode
) -> Callable[[float], Iterator[Draw]]:
    """Gives the draws for a share: each seed, with each pairing of classes and conditions."""
    splits = experts.read_groups(data, root, SIDE)
    codes = [
        np.array([data.conditions.index(c) for c in s.attributes[data.attribute]]) for s in splits
    ]
    pool, test = (Pool.of(split, own, encode) for split, own in zip(splits, codes, strict=True))
    edited = edited_pools(splits[0], codes[0], encode, EDITED)

    def draws(share: float) -> Iterator[Draw]:
        for seed, turn in np.ndindex(len(SEEDS), 2):
            own = experts.expert(data, share, turn, root, SIDE, SEEDS[seed]).dataset.splits
            used = np.concatenate([own["train"].digests, own["validation"].digests])
            trained = pool.take(np.flatnonzero(np.isin(pool.sample.sources, used)))
            usual, rest = experts.biased_counts(data, share, turn), pool.without(trained)
            batches = {
                "unchanged": (rest, [usual]),
                "class_shares": (rest, with_main_class(usual)),
                "test_split": (test, [usual]),
                **{edit: (images.without(trained), [usual]) for edit, images in edited.items()},
                "balanced": (rest, [np.ones((2, 2))]),
                "one_condition": (rest, [np.array([row, row]) for row in np.eye(2)]),
            }
            yield Draw(trained, np.isin(trained.sample.sources, own["validation"].digests), batches)

    return draws


def bar_draws(root: Path, encode: Encode) -> Iterator[Draw]:
    """BAR's test images show each action in other places, which is another mix of conditions."""
    splits = public_sets.bar(root, SIDE, 0).dataset.splits
    usual = Split.joined([splits["train"], splits["validation"]])
    pool, test = (Pool.of(s, np.zeros(len(s), int), encode) for s in (usual, splits["test"]))
    edited = edited_pools(usual, pool.codes, encode, EDITED // 4)
    shares = np.bincount(usual.labels)[:, None].astype(float)
    for seed in SEEDS:
        is_free = ~np.isin(usual.digests, edited["dimmed"].sample.sources)
        rows = np.flatnonzero(is_free)[sample_positions(usual.labels[is_free], BAR_TRAINED, seed)]
        trained = pool.take(rows)
        batches = {
            "unchanged": (pool.without(trained), [shares]),
            "class_shares": (pool.without(trained), with_main_class(shares)),
            **{edit: (images, [shares]) for edit, images in edited.items()},
            "other_places": (test, [shares]),
        }
        yield Draw(trained, generator("BAR", seed).random(len(rows)) < BAR_VALIDATION, batches)


def alarms(draws: Iterator[Draw], is_told: bool, validation_only: bool) -> dict[str, Any]:
    """For each kind of batch: how many there were, and the alarms without labels and with them."""
    counts: dict[str, dict[str, int]] = {}
    for number, draw in enumerate(draws):
        sample, codes = draw.trained.sample, draw.trained.codes
        classes = [str(label) for label in np.unique(np.asarray(sample.labels))]
        record = fit_record(
            sample,
            draw.is_validation,
            Familiar.without_limits(sample.features[~draw.is_validation]),
            len(classes),
            (codes, ["first", "second"]) if is_told else None,
            features_are_fitted=validation_only,
        )
        for kind, (pool, mixes) in draw.batches.items():
            rng = generator("monitoring", number, kind)
            own = counts.setdefault(kind, {"batches": 0, "unlabelled": 0, "labelled": 0})
            for index in range(BATCHES):
                batch = pool.draw(mixes[index % len(mixes)], rng)
                forms = {"labelled": batch, "unlabelled": dataclasses.replace(batch, labels=None)}
                own["batches"] += 1
                for name, form in forms.items():
                    status = status_of(check_batch(record, form, classes))
                    assert status != "not_checked"
                    own[name] += status == "found"
    return counts


def measure(backbone: str, root: Path) -> Iterator[dict[str, Any]]:
    settings = RunSettings()
    blank = Split.of(np.zeros((1, SIDE, SIDE, 3), np.uint8), [0])
    shaped = Dataset("images", ("",), {"train": blank})
    encode = open_encoder(backbone, shaped, settings, open_devices(settings)).pooled

    def run(
        data: str, share: float | None, is_told: bool, validation_only: bool, draws: Iterator[Draw]
    ) -> dict[str, Any]:
        about = {"backbone": backbone, "data": data, "share": share, "conditions_known": is_told}
        counts = alarms(draws, is_told, validation_only)
        return about | {"validation_only": validation_only, "alarms": counts}

    for name, data in {"solar": expert_sources.SOLAR, "leaves": expert_sources.BLIGHT}.items():
        draws = expert_draws(data, root, encode)
        for share, is_told, validation_only in VARIANTS:
            yield run(name, share, is_told, validation_only, draws(share))
    yield run("bar", None, False, False, bar_draws(root, encode))


def main(out: str, root: str, *backbones: str) -> None:
    runs = []
    for backbone in backbones:
        for run in measure(backbone, Path(root)):
            runs.append(run)
            results = {"images_in_a_batch": BATCH, "seeds": list(SEEDS), "runs": runs}
            Path(out).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
