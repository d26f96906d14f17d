"""Which files of PACS, Office and UTKFace each class and kind of a pairing has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.base.randomness import generator
from shortcut_core.data.paths.walking import files_below, find_folder
from shortcut_tools.benchmarking.problem import MissingData

PACS = "PACS's photo/ and cartoon/ folders"
OFFICE = "Office's amazon/, webcam/ and dslr/ folders"
UTKFACE = "UTKFace's files"
_ANIMALS = {"pool": 110, "test": 100}
_FACES = {"pool": 200, "test": 100}
_OFFICE_POOL = 0.6  # Its files are in the order of the objects, so the last are mostly new ones.
_PRODUCTS_TESTED = 30
_AGES = {"young": range(18, 30), "old": range(45, 200)}


@dataclass(frozen=True)
class Cell:
    """The files of one class and one kind. A class's two pools are equally large."""

    pool: Sequence[Path]
    test: Sequence[Path]


@dataclass(frozen=True)
class Pairing:
    """Two classes and two kinds of image. The first kind goes with the first class.

    Attributes:
      classes: Their names, which methods may read.
      attribute: What the kinds differ in, such as the style.
      kinds: Their names.
      needs: The data that it looks for.
      cell: Takes the data's folder, a class and a kind, the last two as 0 or 1.
    """

    classes: tuple[str, str]
    attribute: str
    kinds: tuple[str, str]
    needs: str
    cell: Callable[[Path, int, int], Cell]


def located(root: Path, what: str, holds: Callable[[Path], bool]) -> Path:
    """The folder at or below `root` for which `holds` is true. `what` names the data."""
    folder = find_folder(root, holds)
    if folder is None:
        raise MissingData(f"{root} does not hold {what}.")
    return folder


def _files(folder: Path) -> list[Path]:
    return [Path(path) for path in files_below(folder)]


def _joined(cells: Sequence[Cell]) -> Cell:
    return Cell([p for c in cells for p in c.pool], [p for c in cells for p in c.test])


def _cut(paths: Sequence[Path], what: object, pool: int, test: int) -> Cell:
    if len(paths) <= pool:
        raise UserError(f"{what} has too few images: it needs over {pool}.")
    return Cell(paths[:pool], paths[pool : pool + test])


def animal_cell(root: Path, style: str, animals: Sequence[str]) -> Cell:
    """The first 110 files of each animal, by name, are its pool, and the next 100 at most test."""
    folder = located(root, PACS, lambda f: all((f / style / name).is_dir() for name in animals))
    folders = [folder / style / name for name in animals]
    return _joined([_cut(_files(own), own, **_ANIMALS) for own in folders])


def pacs(*classes: str) -> Pairing:
    """Cartoons against photographs (Li et al., 2017). A class is an animal, or "A or B"."""
    styles = ("cartoon", "photo")

    def cell(root: Path, label: int, kind: int) -> Cell:
        return animal_cell(root, styles[kind], classes[label].split(" or "))

    return Pairing((classes[0], classes[1]), "style", styles, PACS, cell)


def _object_cell(root: Path, is_product: bool, name: str) -> Cell:
    name = name.replace(" ", "_")
    sources = ("amazon", "webcam", "dslr")
    folder = located(root, OFFICE, lambda f: all((f / s / name).is_dir() for s in sources))
    products, *cameras = (_files(folder / source / name) for source in sources)
    in_office = _joined(
        [_cut(paths, name, int(_OFFICE_POOL * len(paths)), len(paths)) for paths in cameras]
    )
    if is_product:
        return _cut(products, folder / "amazon" / name, len(in_office.pool), _PRODUCTS_TESTED)
    return in_office


def office(*classes: str) -> Pairing:
    """Product pictures against those taken in an office (Saenko et al., 2010)."""

    def cell(root: Path, label: int, kind: int) -> Cell:
        return _joined(
            list(map(partial(_object_cell, root, kind == 0), classes[label].split(" or ")))
        )

    return Pairing((classes[0], classes[1]), "source", ("product", "office"), OFFICE, cell)


@lru_cache(maxsize=4)
def _face_cell(root: Path, gender: str, age: str) -> Cell:
    """Files are named AGE_GENDER_..., where 0 is male."""
    folder = located(root, UTKFACE, lambda f: any(f.glob("*_*_*.chip.jpg")))
    paths = sorted(folder.glob(f"*_{int(gender == 'female')}_*_*.chip.jpg"))
    paths = [path for path in paths if int(path.name.split("_")[0]) in _AGES[age]]
    shuffled = [paths[index] for index in generator("faces").permutation(len(paths))]
    distinct = {path.read_bytes(): path for path in shuffled[: 2 * sum(_FACES.values())]}
    return _cut(list(distinct.values()), f"{folder}, for {age} {gender} faces,", **_FACES)


def faces_by_gender(classes: tuple[str, str], ages: tuple[str, str]) -> Pairing:
    """Men and women (Zhang et al., 2017), each with an age: `young` is 18 to 29, `old` over 44."""

    def cell(root: Path, label: int, kind: int) -> Cell:
        return _face_cell(root, ("male", "female")[label], ages[kind])

    return Pairing(classes, "age", ages, UTKFACE, cell)


def faces_by_age(classes: tuple[str, str]) -> Pairing:
    """The same faces, with the young and the old as the classes. The young are men."""
    genders = ("male", "female")

    def cell(root: Path, label: int, kind: int) -> Cell:
        return _face_cell(root, genders[kind], ("young", "old")[label])

    return Pairing(classes, "gender", genders, UTKFACE, cell)
