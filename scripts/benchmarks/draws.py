"""Counts the harm that `fix` does with no shortcut, and how often its interval holds with one.

usage: python scripts/benchmarks/draws.py DATA_DIR RESULTS.json [FIRST_SEED [SEEDS]]

Every image is encoded and measured once. simulation.py says what a draw leaves out.
"""

import dataclasses
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage
from simulation import Collection, harm_summary, measure_cues, proof_summary, simulate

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
_MOST_IN_CLASS = 150  # Of one draw.
_DRAWN_SHARE = 2 / 3  # Of the smallest group. The rest are the fresh images.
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


def _real_splits(root: Path) -> Iterator[tuple[str, Split]]:
    experts = {
        "solar": expert_sources.SOLAR,
        "leaves": expert_sources.BLIGHT,
        "blood": expert_sources.BLOOD_CELLS,
    }
    for name, data in experts.items():
        yield name, Split.joined(read_groups(data, root, 224))
    pairings = {
        "pacs": sources.pacs("dog or giraffe", "elephant or horse"),
        "utkface": sources.faces_by_gender(("male", "female"), ("old", "young")),
    }
    for name, pairing in pairings.items():
        yield name, Split.joined(read_pairing(pairing, root, 224))


def _class_size(collection: Collection) -> int:
    smallest = np.unique(2 * collection.labels + collection.conditions, return_counts=True)[1].min()
    return min(_MOST_IN_CLASS, int(_DRAWN_SHARE * smallest))


def main(root: Path, path: Path, first_seed: int = 0, seeds: int = 0) -> None:
    start_tensorflow()
    records: dict[str, list[dict[str, Any]]] = {"no_shortcut": [], "shortcut": []}

    def run(kind: str, name: str, collection: Collection, counts: Any, wrong: float) -> None:
        say(f"{name}, with {wrong:.0%} wrong labels")
        count = seeds or (_BIASED_SEEDS if kind == "shortcut" else _NULL_SEEDS)
        for seed in range(first_seed, first_seed + count):
            record = simulate(collection, np.array(counts), wrong, seed)
            records[kind].append({"data": name, "wrong_labels": wrong, "seed": seed} | record)

    def run_without_shortcut(name: str, collection: Collection, counts: Any) -> None:
        for wrong in (0.0, 0.05):
            run("no_shortcut", name, collection, counts, wrong)

    for name, split in _real_splits(root):
        collection = _collection(split, "siglip")
        size = _class_size(collection)
        swapped = dataclasses.replace(
            collection, labels=collection.conditions, conditions=collection.labels
        )
        run_without_shortcut(f"{name}, unbiased", collection, np.full((2, 2), size // 2))
        run_without_shortcut(f"{name}, one condition", collection, [[size, 0]] * 2)
        run_without_shortcut(
            f"{name}, the condition as the class", swapped, np.full((2, 2), size // 2)
        )
        for percent in (90, 95) if name != "utkface" else ():
            rare = round(size * (1 - percent / 100) + 1e-9)
            counts = np.array([[size - rare, rare], [rare, size - rare]])
            run("shortcut", f"{name} {percent}", collection, counts, 0.0)
            if name != "pacs":
                run("shortcut", f"{name} {percent}, reversed", collection, counts[:, ::-1], 0.0)
        if name == "pacs":
            photographs = split.take(np.flatnonzero(split.attributes["style"] == "photo"))
    made = {name: _edited(photographs, edit) for name, edit in _EDITS.items()}
    for name, split in (made | {"texture": _textures(2 * _MOST_IN_GROUP)}).items():
        counts = np.full((2, 1), _MOST_IN_CLASS)
        run_without_shortcut(f"{name} as the class", _collection(split, "resnet18"), counts)
    summaries = {"no_shortcut": harm_summary, "shortcut": proof_summary}
    results = {
        kind: summaries[kind](own)
        | {"verdicts": Counter(r["verdict"] for r in own), "records": own}
        for kind, own in records.items()
    }
    files.write_json(path, results)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:]))
