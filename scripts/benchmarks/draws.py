"""Runs `fix` on many small datasets, to count its harm and how often its interval holds the gain.

usage: python scripts/benchmarks/draws.py DATA_DIR RESULTS.json [--data NAME ...]

There are three kinds of draw: with no shortcut, with a shortcut in 90% or 95% of each class, and
with one in all of each class, where `fix` cannot know it from the class and should ask. With --data
only those datasets are drawn from, and the file keeps its records of the others. Every image is
encoded and measured once. simulation.py says which parts of `fix` a draw leaves out.
"""

import argparse
import dataclasses
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage
from simulation import (
    Collection,
    harm_summary,
    measure_cues,
    proof_summary,
    simulate,
    whole_class_summary,
)

from shortcut_core.base import files
from shortcut_core.base.progress import say
from shortcut_core.base.randomness import generator
from shortcut_core.config.settings import Settings
from shortcut_core.data.balancing import turns
from shortcut_core.data.cache import cache_folder
from shortcut_core.data.dataset import Split
from shortcut_core.data.images.pixels import to_bytes
from shortcut_core.runtime.startup import start_tensorflow
from shortcut_tools.benchmarking import expert_sources, sources
from shortcut_tools.benchmarking.experts import read_groups
from shortcut_tools.benchmarking.pairings import read_pairing

_MOST_IN_GROUP = 250
_MOST_IN_CLASS = 150  # In one draw.
_DRAWN_SHARE = 2 / 3  # At most this share of the smallest group is drawn. The rest test the model.
_NULL_SEEDS, _BIASED_SEEDS = 6, 10
_SIDE = 112

Edit = Callable[[Image.Image, np.random.Generator], Image.Image]


def _blurred(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 1.5)))


def _underexposed(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return Image.fromarray(to_bytes(np.asarray(image) * rng.uniform(0.35, 0.7)))


def _warmer(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    gains = 1 + rng.uniform(0.1, 0.35) * np.array([1, 0, -1])
    return Image.fromarray(to_bytes(np.asarray(image) * gains))


def _enlarged(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageOps.crop(image, int(rng.uniform(0.15, 0.28) * _SIDE)).resize(image.size)


_EDITS: dict[str, Edit] = {
    "focus": _blurred,
    "exposure": _underexposed,
    "color": _warmer,
    "size": _enlarged,
}
_EXPERT_DATA = {
    "solar": expert_sources.SOLAR,
    "leaves": expert_sources.BLIGHT,
    "blood": expert_sources.BLOOD_CELLS,
}
_PAIRINGS = {
    "pacs": sources.pacs("dog or giraffe", "elephant or horse"),
    "utkface": sources.faces_by_gender(("male", "female"), ("old", "young")),
}
# The share of each class that has its usual condition, in the draws with a shortcut.
_PERCENTS = dict.fromkeys(_EXPERT_DATA, (90, 95, 100)) | {"pacs": (90, 95), "utkface": ()}
_DATASETS = [*_PERCENTS, *_EDITS, "texture"]
_SUMMARIES = {
    "no_shortcut": harm_summary,
    "shortcut": proof_summary,
    "whole_class": whole_class_summary,
}


def _textures(count: int) -> Split:
    """Noise, blurred by 1.5 px in one class and by 0.8 px in the other."""
    labels, rng = np.arange(count) % 2, generator("textures")
    noise = [ndimage.gaussian_filter(rng.normal(size=(48, 48)), (1.5, 0.8)[y]) for y in labels]
    images = [to_bytes(128 + 40 * one / one.std()) for one in noise]
    return Split.of(np.repeat(np.array(images)[..., None], 3, 3), labels)


def _edited(photographs: Split, edit: Edit) -> Split:
    """Every second photograph gets the edit, which is then its class."""
    labels, rng = np.arange(len(photographs)) % 2, generator("edits")
    images = [Image.fromarray(image).resize((_SIDE, _SIDE)) for image in photographs.images[:]]
    changed = [
        edit(image, rng) if label else image for image, label in zip(images, labels, strict=True)
    ]
    return Split.of(np.array(changed), labels)


@cache
def _encoder(name: str, shape: tuple[int, ...]) -> Any:
    from shortcut_core.encoders.backbones import open_backbone
    from shortcut_core.encoders.features import Encoder
    from shortcut_core.runtime.devices import open_devices

    settings = Settings()
    return Encoder(
        open_backbone(name, shape), open_devices(settings), cache_folder(settings), name == "siglip"
    )


def _collection(split: Split, backbone: str) -> Collection:
    values = next(iter(split.attributes.values()), np.zeros(len(split)))
    conditions = np.unique(values, return_inverse=True)[1]
    kept = np.flatnonzero(turns(2 * split.labels + conditions, generator("kept")) < _MOST_IN_GROUP)
    images, labels = split.images[kept], split.labels[kept]
    encoder = _encoder(backbone, images.shape[1:])
    language = encoder if encoder.backbone.has_text else None
    return Collection(
        encoder.pooled(images), labels, conditions[kept], measure_cues(images, labels), language
    )


def _real_split(name: str, root: Path) -> Split:
    if name in _EXPERT_DATA:
        return Split.joined(read_groups(_EXPERT_DATA[name], root, 224))
    return Split.joined(read_pairing(_PAIRINGS[name], root, 224))


def _class_size(collection: Collection) -> int:
    smallest = np.unique(2 * collection.labels + collection.conditions, return_counts=True)[1].min()
    return min(_MOST_IN_CLASS, int(_DRAWN_SHARE * smallest))


@dataclasses.dataclass(frozen=True)
class Design:
    """How the datasets of one row of the results are drawn.

    Attributes:
      kind: A key of _SUMMARIES.
      name: The records' `data`.
      collection: The images to draw from.
      counts: How many to draw of each group, [classes, conditions].
    """

    kind: str
    name: str
    collection: Collection
    counts: np.ndarray


def _real_designs(name: str, root: Path) -> Iterator[Design]:
    collection = _collection(_real_split(name, root), "siglip")
    size = _class_size(collection)
    balanced = np.full((2, 2), size // 2)
    swapped = dataclasses.replace(
        collection, labels=collection.conditions, conditions=collection.labels
    )
    yield Design("no_shortcut", f"{name}, unbiased", collection, balanced)
    yield Design("no_shortcut", f"{name}, one condition", collection, np.array([[size, 0]] * 2))
    yield Design("no_shortcut", f"{name}, the condition as the class", swapped, balanced)
    for percent in _PERCENTS[name]:
        kind = "whole_class" if percent == 100 else "shortcut"
        rare = round(size * (1 - percent / 100) + 1e-9)
        counts = np.array([[size - rare, rare], [rare, size - rare]])
        yield Design(kind, f"{name} {percent}", collection, counts)
        if name in _EXPERT_DATA:
            yield Design(kind, f"{name} {percent}, reversed", collection, counts[:, ::-1])


def _designs(name: str, root: Path) -> Iterator[Design]:
    if name in _PERCENTS:
        yield from _real_designs(name, root)
        return
    if name in _EDITS:
        pacs = _real_split("pacs", root)
        split = _edited(
            pacs.take(np.flatnonzero(pacs.attributes["style"] == "photo")), _EDITS[name]
        )
    else:
        split = _textures(2 * _MOST_IN_GROUP)
    counts = np.full((2, 1), _MOST_IN_CLASS)
    yield Design("no_shortcut", f"{name} as the class", _collection(split, "resnet18"), counts)


def _records(design: Design, first_seed: int, seeds: int | None) -> Iterator[dict[str, Any]]:
    has_shortcut = design.kind != "no_shortcut"
    count = seeds or (_BIASED_SEEDS if has_shortcut else _NULL_SEEDS)
    for wrong in (0.0,) if has_shortcut else (0.0, 0.05):
        say(f"{design.name}, with {wrong:.0%} wrong labels")
        for seed in range(first_seed, first_seed + count):
            record = simulate(design.collection, design.counts, wrong, seed)
            yield {"data": design.name, "wrong_labels": wrong, "seed": seed} | record


def _dataset_of(record: dict[str, Any]) -> str:
    return record["data"].split()[0].rstrip(",")


def main(root: Path, path: Path, names: Sequence[str], first_seed: int, seeds: int | None) -> None:
    start_tensorflow()
    records: dict[str, list[dict[str, Any]]] = {kind: [] for kind in _SUMMARIES}
    for kind, stored in (json.loads(path.read_text()) if path.exists() else {}).items():
        records[kind] = [one for one in stored["records"] if _dataset_of(one) not in names]
    for name in names:
        for design in _designs(name, root):
            records[design.kind] += _records(design, first_seed, seeds)
    results = {
        kind: _SUMMARIES[kind](own)
        | {
            "verdicts": Counter(record["verdict"] for record in own),
            "records": sorted(own, key=lambda record: _DATASETS.index(_dataset_of(record))),
        }
        for kind, own in records.items()
        if own
    }
    files.write_json(path, results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--data", nargs="+", choices=_DATASETS, default=_DATASETS)
    parser.add_argument("--first_seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, help="The number of draws of each design.")
    given = parser.parse_args()
    main(given.root, given.results, given.data, given.first_seed, given.seeds)
