"""Measures how the audit names real shortcuts, and how often it names one that is not there.

usage: python scripts/benchmarks/words.py PART,... DATA_FOLDER OUT.json

PART is places, named, controls or models. DATA_FOLDER holds bar, pacs, office and UTKFace.
"""

import argparse
import itertools
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from audit import LinearModel

from shortcut_core.audit.data import DataAudit, audit_data
from shortcut_core.audit.model import audit_model, images_to_edit
from shortcut_core.audit.outcome import Audit
from shortcut_core.base.randomness import generator
from shortcut_core.data.cache import cache_folder
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.loading import load_dataset
from shortcut_core.encoders.backbone_names import tolerates_int8
from shortcut_core.encoders.backbones import open_backbone
from shortcut_core.encoders.features import Encoder
from shortcut_core.encoders.phrasebook import Phrasebook
from shortcut_core.runs.machine import describe_machine
from shortcut_core.runtime.devices import open_devices
from shortcut_tools.auditing.settings import AuditSettings

Record = dict[str, Any]
PLACES = {  # Nam et al. (2020) name each action's place.
    "climbing": ("on a rock cliff",),
    "diving": ("underwater",),
    "fishing": ("by a lake or river", "at sea"),
    "pole vaulting": ("against the sky",),
    "racing": ("on a race track", "on a road"),
    "throwing": ("on a playing field",),
}
_SHARES = (0.95, 1.0, 0.5)


@dataclass(frozen=True)
class Pairing:
    """Two classes, each with files of two kinds. The first kind goes with the first class."""

    files: Mapping[str, tuple[Sequence[Path], Sequence[Path]]]
    right: tuple[tuple[str, ...], tuple[str, ...]]  # The phrases that name each kind.
    images: int  # Of a class, to train on. The rest, up to as many, are a balanced test split.


def _listed(*folders: Path) -> list[Path]:
    paths = sorted(path for folder in folders for path in folder.iterdir())
    return [paths[index] for index in generator("words").permutation(len(paths))]


def pairings(root: Path) -> dict[str, Pairing]:
    """By name."""
    found = {}
    for animals in (("horse", "dog"), ("elephant", "giraffe")):
        files = {
            a: (_listed(root / "pacs/cartoon" / a), _listed(root / "pacs/photo" / a))
            for a in animals
        }
        found[f"style, {' and '.join(animals)}"] = Pairing(files, (("a cartoon",), ()), 100)
    kinds = {
        "a screen": ("monitor", "laptop_computer"),
        "a mug or a backpack": ("mug", "backpack"),
    }
    files = {
        name: (
            _listed(*(root / "office/amazon" / o for o in objects)),
            _listed(*(root / "office/webcam" / o for o in objects)),
        )
        for name, objects in kinds.items()
    }
    found["source"] = Pairing(files, (("a product picture",), ("a webcam picture",)), 40)
    fields = {path: path.name.split("_") for path in _listed(root / "UTKFace")}
    faces = [(path, int(age), int(gender)) for path, (age, gender, *_) in fields.items()]
    files = {
        name: (
            [path for path, age, gender in faces if gender == code and age >= 45],
            [path for path, age, gender in faces if gender == code and 18 <= age <= 29],
        )
        for code, name in enumerate(("male", "female"))
    }
    found["age"] = Pairing(files, (("an older person",), ("a young adult",)), 100)
    return found


def _loaded(placed: Mapping[str, Sequence[Path]], folder: Path) -> Dataset:
    """Copies files into folders under plain names, which give nothing away."""
    numbers = itertools.count()
    for place, paths in placed.items():
        (folder / place).mkdir(parents=True, exist_ok=True)
        for path in paths:
            (folder / place / f"{next(numbers)}{path.suffix}").write_bytes(path.read_bytes())
    return load_dataset(AuditSettings(dataset=str(folder)))


def draw(pairing: Pairing, share: float, folder: Path) -> Dataset:
    """`share` of each class is of its own kind. The test split has both kinds equally."""
    placed, size = {}, pairing.images
    for (name, kinds), own in zip(pairing.files.items(), (share, 1 - share), strict=True):
        first = round(own * size)
        placed[f"train/{name}"] = [*kinds[0][:first], *kinds[1][: size - first]]
        count = min(size, *(len(paths) - size for paths in kinds))
        placed[f"test/{name}"] = [path for paths in kinds for path in paths[size : size + count]]
    return _loaded(placed, folder)


@cache
def encoder(name: str, shape: tuple[int, ...]) -> Encoder:
    """One of each for all cases."""
    settings = AuditSettings()
    backbone, devices = open_backbone(name, shape), open_devices(settings)
    return Encoder(backbone, devices, cache_folder(settings), in_int8=tolerates_int8(name))


def audited(dataset: Dataset, cues: Sequence[str] | None) -> DataAudit:
    """As `shortcut audit` does it."""
    shape = dataset.image_shape
    features = encoder("resnet18", shape) if shape[0] > 64 else None
    words = Phrasebook(encoder("siglip", shape), dataset.classes)
    return audit_data(dataset, features, words=words, cues=cues)


def _found(audit: DataAudit) -> list[list[Any]]:
    return [[f.cue, f.phrase, f.strength] for f in audit.findings if f.status == "found"]


def _agreement(audit: DataAudit, dataset: Dataset, pairing: Pairing) -> float | None:
    """Of the first right phrase's groups with the true ones, on the balanced test split."""
    right = {phrase: kind for kind, phrases in enumerate(pairing.right) for phrase in phrases}
    named = next((d for d in audit.detections if d.is_found and d.reading.phrase in right), None)
    if named is None or named.reading.remeasure is None or named.rules[0].plainest is None:
        return None
    kind, test = right[str(named.reading.phrase)], dataset.splits["test"]
    contents = {
        p.read_bytes()
        for kinds in pairing.files.values()
        for p in kinds[kind][: 2 * pairing.images]
    }
    assert test.names is not None
    truth = [Path(name).read_bytes() in contents for name in test.names]
    return float(
        np.mean(
            (named.reading.remeasure(test.images[:])[:, 0] >= named.rules[0].plainest.cut) == truth
        )
    )


def places(root: Path, scratch: Path) -> Iterator[tuple[str, Record]]:
    """Each action's first phrases on BAR's training images."""
    audit = audited(load_dataset(AuditSettings(dataset=str(root / "bar/train"))), ["words"])
    phrases = Audit(audit).record()["phrases"]
    for action, right in PLACES.items():
        own = phrases.get(action, [])
        yield action, {"phrases": own, "has_its_place": bool(set(own) & set(right))}


def named(root: Path, scratch: Path) -> Iterator[tuple[str, Record]]:
    """Every cue on each biased set, and the words alone on its unbiased version."""
    for (name, pairing), share in itertools.product(pairings(root).items(), _SHARES):
        dataset = draw(pairing, share, scratch / f"{name} {share}")
        audit, right = audited(dataset, None if share > 0.5 else ["words"]), sum(pairing.right, ())
        found = _found(audit)
        yield (
            f"{name} {share}",
            {
                "verdict": Audit(audit).verdict,
                "found": found,
                "is_first": bool(found) and found[0][1] in right,
                "is_named": any(phrase in right for _, phrase, _ in found),
                "agreement": _agreement(audit, dataset, pairing),
            },
        )


def controls(root: Path, scratch: Path) -> Iterator[tuple[str, Record]]:
    """Ten sets of one class, each split at random four times."""
    sets = {}
    for name, pairing in pairings(root).items():
        for label, kinds in pairing.files.items():
            sets[f"{name}: {label}"] = [path for paths in kinds for path in paths[: pairing.images]]
    sets |= {
        f"bar: {action}": _listed(root / "bar/test" / action) for action in ("climbing", "racing")
    }
    for (name, paths), seed in itertools.product(sets.items(), range(4)):
        shuffled = [paths[index] for index in generator("halves", seed).permutation(len(paths))]
        dataset = _loaded(
            {"first": shuffled[::2], "second": shuffled[1::2]}, scratch / f"{name} {seed}"
        )
        audit = audited(dataset, ["words"])
        yield f"{name} {seed}", {"status": audit.findings[0].status, "found": _found(audit)}


def models(root: Path, scratch: Path) -> Iterator[tuple[str, Record]]:
    """Heads on resnet18, from the set at 100% and from the unbiased set, audited on the first."""
    for name, pairing in pairings(root).items():
        biased, unbiased = (
            draw(pairing, share, scratch / f"{name} {share}") for share in (1.0, 0.5)
        )
        data, right, record = audited(biased, ["words"]), sum(pairing.right, ()), {}
        for trained_on, dataset in (("biased", biased), ("unbiased", unbiased)):
            model = LinearModel(dataset, encoder("resnet18", dataset.image_shape))
            held_out = images_to_edit(Dataset("", biased.classes, {"test": biased.splits["test"]}))
            findings = audit_model(model, data, held_out, cues=["words"]).findings
            keys = ("phrase", "status", "strength", "interval")
            record[trained_on] = next(
                ({k: f.record()[k] for k in keys} for f in findings if f.phrase in right), None
            )
        yield name, record


def main() -> None:
    parts = {part.__name__: part for part in (places, named, controls, models)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", type=lambda names: [parts[name] for name in names.split(",")])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    results = json.loads(given.out.read_text()) if given.out.exists() else {}
    results["machine"] = describe_machine(open_devices(AuditSettings()).names, 1)
    for part in given.parts:
        results[part.__name__] = {}
        with tempfile.TemporaryDirectory() as scratch:
            for name, record in part(given.data, Path(scratch)):
                results[part.__name__][name] = record
                print(name, json.dumps(record), flush=True)
        given.out.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
