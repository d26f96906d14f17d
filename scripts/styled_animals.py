"""Writes the README's example: PACS's cartoon horses and photographed dogs, as class folders.

usage: python scripts/styled_animals.py PACS_FOLDER OUT_FOLDER

The test images are of both animals in both styles.
"""

import shutil
import sys
from pathlib import Path

from shortcut_tools.benchmark.sources import animal_cell

TRAINED_STYLE = {"horse": "cartoon", "dog": "photo"}


def main(pacs: str, out: str) -> None:
    for animal, trained in TRAINED_STYLE.items():
        cells = {style: animal_cell(Path(pacs), style, [animal]) for style in ("cartoon", "photo")}
        splits = {
            "train": cells[trained].pool,
            "test": [path for cell in cells.values() for path in cell.test],
        }
        for split, paths in splits.items():
            folder = Path(out, split, animal)
            folder.mkdir(parents=True)
            for number, path in enumerate(paths):
                shutil.copyfile(path, folder / f"{number}{path.suffix}")


if __name__ == "__main__":
    main(*sys.argv[1:])
