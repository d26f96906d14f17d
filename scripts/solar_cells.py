"""Arranges ELPV's solar cells into folders for the tutorial, as in the benchmark's task solar_95.

usage: pip install elpv-dataset && python scripts/solar_cells.py

It writes, in the working folder:
  cells/SPLIT/CLASS/*.png   in train and validation, 95% of each class has one kind of wafer
  wafers.csv                the test images with their kind of wafer, which is balanced there
  dimmed/*.png              100 of the test images with 30% less light, and no labels

The images are CC BY-NC-SA 4.0; docs/reference/citations.md has their source.
"""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from shortcut_tools.benchmarking.expert_sources import SOLAR
from shortcut_tools.benchmarking.experts import expert


def save(image: np.ndarray, path: Path) -> None:
    """Writes a PNG, and the folders above it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)


def main() -> None:
    """Files get shuffled numbers for names, since ELPV's own names give the wafer away."""
    source = Path(str(files("elpv_dataset") / "data"))
    dataset = expert(SOLAR, share=0.95, turn=0, root=source, size=224, seed=0).dataset
    numbers = iter(np.random.default_rng(0).permutation(sum(map(len, dataset.splits.values()))))
    rows = []
    for name, split in dataset.splits.items():
        wafers = split.attributes["wafer"]
        for image, label, wafer in zip(split.images[:], split.labels, wafers, strict=True):
            path = Path("cells", name, dataset.classes[label], f"{next(numbers):03}.png")
            save(image, path)
            if name == "test":
                rows.append({"path": path.as_posix(), "label": path.parent.name, "wafer": wafer})
    pd.DataFrame(rows).to_csv("wafers.csv", index=False)
    for number, image in enumerate(dataset.splits["test"].sample_by_content(100).images[:]):
        save(np.rint(0.7 * image).astype(np.uint8), Path("dimmed", f"{number:03}.png"))


if __name__ == "__main__":
    main()
