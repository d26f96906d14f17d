"""Writes MNIST with a class-coded 2x2 patch in every training image, and none in the test images.

With --tint the shortcut is a hue for each class, and the test images' hues are shuffled.

usage: python scripts/plant_shortcut.py OUT.npz [--corner ROW COLUMN | --tint] [--dataset NAME]
"""

import argparse

import numpy as np

from shortcut_core.base.randomness import generator
from shortcut_core.config.settings import Settings
from shortcut_core.data.images.interventions import plant_patch, plant_tint
from shortcut_core.data.loading import load_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("--corner", type=int, nargs=2, default=(0, 0))
    parser.add_argument("--tint", action="store_true")
    parser.add_argument("--dataset", default="mnist_5k")
    parser.add_argument("--data_dir", default="")
    options = parser.parse_args()
    dataset = load_dataset(Settings(dataset=options.dataset, data_dir=options.data_dir))
    arrays: dict[str, np.ndarray] = {}
    for name, split in dataset.splits.items():
        images = split.images[:]
        if options.tint:
            shuffled = generator("tint").permutation(split.labels)
            images = plant_tint(images, shuffled if name == "test" else split.labels)
        elif name != "test":
            images = plant_patch(images, split.labels, options.corner)
        arrays |= {f"{name}_images": images, f"{name}_labels": split.labels}
    np.savez(options.out, allow_pickle=False, **arrays)


if __name__ == "__main__":
    main()
