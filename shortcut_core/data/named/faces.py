"""UTKFace (Zhang, Song and Qi, 2017) and CelebA (Liu et al., 2015).

See docs/reference/citations.md for their terms.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.dataset import SPLITS, Dataset
from shortcut_core.data.listing import Entry, Listing, read_listing
from shortcut_core.data.paths.walking import find_folder, is_litter
from shortcut_core.data.spelling import column_key
from shortcut_core.data.tables.reading import header_with, read_table

_UTKFACE_NAME = re.compile(r"(\d{1,3})_([01])_([0-4])_")
GENDERS = ("male", "female")
ETHNICITIES = ("White", "Black", "Asian", "Indian", "other")
CELEBA_LABEL = "oval_face"


def read_utkface(root: Path, settings: DataConfig) -> Dataset | None:
    """The label is gender, and the attributes are ethnicity, gender and age."""
    folder = find_folder(root, lambda f: any(map(_UTKFACE_NAME.match, os.listdir(f))))
    if folder is None:
        return None
    entries, skipped = [], []
    for path in sorted(p for p in folder.iterdir() if p.is_file() and not is_litter(p.name)):
        if match := _UTKFACE_NAME.match(path.name):
            age, gender, race = map(int, match.groups())
            attributes = (ETHNICITIES[race], GENDERS[gender], age)
            entries.append(Entry(str(path), GENDERS[gender], attributes=attributes))
        else:
            skipped.append({"path": str(path), "reason": "the name is not AGE_GENDER_RACE_DATE"})
    return read_listing(
        "utkface", Listing(entries, ("ethnicity", "gender", "age"), skipped), settings
    )


def _celeba_rows(folder: Path, stem: str, columns: list[str]) -> Iterator[dict[str, str]]:
    """Yields the rows of Kaggle's CSV or the original list. `columns` is for a missing header."""
    if (table := folder / f"{stem}.csv").is_file():
        read = read_table(table, [header_with(["image_id"])], "Download it again.").columns
        yield from (dict(zip(read, row, strict=True)) for row in zip(*read.values(), strict=True))
    elif (listing := folder / f"{stem}.txt").is_file():
        for number, line in enumerate(listing.read_text(encoding="utf-8-sig").splitlines(), 1):
            if len(cells := line.split()) < 2:  # An empty line, or the count of images.
                continue
            if not columns:
                columns = [column_key(cell) for cell in cells]
            elif len(cells) == len(columns) + 1:
                yield dict(zip(["image_id", *columns], cells, strict=True))
            else:
                raise UserError(f"{listing}, line {number}, is incomplete. Download it again.")


def read_celeba(root: Path, settings: DataConfig) -> Dataset | None:
    """The label is Oval_Face, and all 40 attributes are kept, in lower case, as 0 or 1."""
    lists = find_folder(root, lambda f: any(f.glob("list_attr_celeba.[tc][xs][tv]")))
    if lists is None:
        return None
    rows = _celeba_rows(lists, "list_attr_celeba", [])
    table = {row.pop("image_id"): (row.keys(), [v == "1" for v in row.values()]) for row in rows}
    names = next((list(keys) for keys, _ in table.values()), [])
    if CELEBA_LABEL not in names:
        raise UserError(f"list_attr_celeba in {lists} lacks Oval_Face. Download it again.")
    some = list(table)[:100]
    images = find_folder(root, lambda f: any((f / name).is_file() for name in some))
    if images is None:
        raise UserError(f"{root} has CelebA's attributes but not its images. Add img_align_celeba.")
    partitions = find_folder(root, lambda f: any(f.glob("list_eval_partition.*"))) or lists
    split_of = {
        row["image_id"]: dict(zip("012", SPLITS, strict=True)).get(
            row.get("partition", ""), "train"
        )
        for row in _celeba_rows(partitions, "list_eval_partition", ["partition"])
    }
    label = names.index(CELEBA_LABEL)
    entries = [
        Entry(
            str(images / name), str(int(on[label])), split_of.get(name, "train"), (*map(int, on),)
        )
        for name, (_, on) in table.items()
    ]
    return read_listing("celeba", Listing(entries, names), settings)
