"""The files of each class under each condition, for data that only an expert can label."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.base.randomness import generator
from shortcut_core.data.paths.walking import files_below
from shortcut_tools.benchmarking.sources import OFFICE, Cell, located

ELPV = "ELPV's labels.csv beside its images/ folder"
LEAVES = "PlantVillage's leaves as potato/CLASS and tomato/CLASS"
BLOOD = "the white blood cells as cellavision/CLASS and tecom/CLASS"
_CELLS_IN_MODULE = 60
_MOST_TESTED = 70  # Of each group.


@dataclass(frozen=True)
class ExpertData:
    """Classes that each occur under every condition.

    Attributes:
      classes: Their names, which methods may read.
      attribute: What the conditions are, such as "laboratory".
      conditions: Their names.
      images_per_class: For training and validation together.
      needs: The files that must be under --data_dir, in words.
      cell: Takes the data's folder, a class and a condition, by name.
    """

    classes: tuple[str, ...]
    attribute: str
    conditions: tuple[str, ...]
    images_per_class: int
    needs: str
    cell: Callable[[Path, str, str], Cell]


def _shuffled(paths: Sequence[Path]) -> list[Path]:
    return [paths[index] for index in generator("expert files").permutation(len(paths))]


def _solar_cell(root: Path, name: str, kind: str) -> Cell:
    """Neighbouring cells come from one module, so every fourth run of 60 files is for testing."""
    folder = located(root, ELPV, lambda f: (f / "images" / "cell0001.png").is_file())
    rows = [line.split() for line in (folder / "labels.csv").read_text().splitlines()]
    pool: list[Path] = []
    test: list[Path] = []
    for index, (path, score, own_kind) in enumerate(rows):
        if own_kind == kind and float(score) == (name == "defective"):
            (test if index // _CELLS_IN_MODULE % 4 == 2 else pool).append(folder / path)
    return Cell(pool, _shuffled(test)[:_MOST_TESTED])


def _from_folders(folders: Sequence[Path], tested: float) -> Cell:
    """The last share `tested` of each folder, by name, is for testing."""
    pool: list[Path] = []
    test: list[Path] = []
    for folder in folders:
        paths = [Path(path) for path in files_below(folder)] if folder.is_dir() else []
        if len(paths) < 2:
            raise UserError(f"{folder} is missing, or has too few images.")
        cut = len(paths) - max(1, round(tested * len(paths)))
        pool, test = pool + paths[:cut], test + paths[cut:]
    return Cell(pool, _shuffled(test)[:_MOST_TESTED])


def _leaf_cell(root: Path, name: str, plant: str) -> Cell:
    folder = located(root, LEAVES, lambda f: (f / "potato" / "early_blight").is_dir())
    return _from_folders([folder / plant / name.replace(" ", "_")], tested=0.23)


_BLOOD_TYPES = {
    "granulocyte": ("neutrophil", "eosinophil"),
    "mononuclear cell": ("lymphocyte", "monocyte"),
}


def _blood_cell(root: Path, name: str, laboratory: str) -> Cell:
    folder = located(root, BLOOD, lambda f: (f / "cellavision" / "neutrophil").is_dir())
    return _from_folders([folder / laboratory / one for one in _BLOOD_TYPES[name]], tested=1 / 3)


_OBJECTS = {
    "a": ("backpack", "calculator", "projector"),
    "b": ("bike", "headphones", "mouse"),
    "c": ("keyboard", "laptop_computer", "monitor"),
}


def _office_cell(root: Path, name: str, source: str) -> Cell:
    folder = located(root, OFFICE, lambda f: (f / "dslr" / "backpack").is_dir())
    return _from_folders([folder / source / one for one in _OBJECTS[name]], tested=0.25)


SOLAR = ExpertData(("defective", "functional"), "wafer", ("mono", "poly"), 175, ELPV, _solar_cell)
BLIGHT = ExpertData(
    ("early blight", "late blight"), "plant", ("potato", "tomato"), 150, LEAVES, _leaf_cell
)
THREE_LEAVES = ExpertData(
    ("early blight", "late blight", "healthy"),
    "plant",
    ("potato", "tomato"),
    115,
    LEAVES,
    _leaf_cell,
)
BLOOD_CELLS = ExpertData(
    tuple(_BLOOD_TYPES), "laboratory", ("tecom", "cellavision"), 30, BLOOD, _blood_cell
)
THREE_SOURCES = ExpertData(
    tuple(_OBJECTS), "source", ("dslr", "webcam", "amazon"), 38, OFFICE, _office_cell
)
