"""Writes class folders from PACS, with an artefact planted in one class."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from artefacts import Artefact
from PIL import Image

from shortcut_core.base.randomness import generator

CARRIER = "first"
OTHER = "second"


def random_halves(folder: Path, seed: int) -> dict[str, list[Path]]:
    """The images of one folder, as two classes that differ in nothing."""
    paths = sorted(folder.iterdir())
    shuffled = [paths[index] for index in generator("halves", seed).permutation(len(paths))]
    return {CARRIER: shuffled[: len(paths) // 2], OTHER: shuffled[len(paths) // 2 :]}


def write_classes(
    root: Path,
    classes: Mapping[str, Sequence[Path]],
    artefact: Artefact | None = None,
    share: float = 0.0,
) -> set[str]:
    """Saves every image alike, with `artefact` in `share` of CARRIER. Gives the planted paths."""
    planted = set()
    for name, paths in classes.items():
        (root / name).mkdir(parents=True)
        for index, path in enumerate(paths):
            image, target = Image.open(path).convert("RGB"), root / name / f"{index}.jpg"
            saving = {"format": "JPEG", "quality": 95}
            if artefact and name == CARRIER and index < round(share * len(paths)):
                image = artefact.edit(image, generator("artefact", path.name))
                saving |= artefact.saving
                planted.add(str(target))
            image.save(target, **saving)  # type: ignore[arg-type]
    return planted
