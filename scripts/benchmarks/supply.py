"""How many images a second the CPU can supply to an encoder that takes no time, such as a GPU's.

usage: python scripts/benchmarks/supply.py FOLDER_OF_JPEGS OUT.json     (about a minute)

`decoding` reads and resizes the files on all cores, and does nothing else. `supply` reads the
folder as a dataset, with an empty cache, and puts a feature vector for every image into that cache.
`with copies search` also looks for near copies, as a command does before it splits the data.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import workloads as w

from shortcut_core.base.resources import usable_cores
from shortcut_core.config.settings import Settings
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.images.reading import read_image
from shortcut_core.data.loading import load_dataset, read_dataset
from shortcut_core.encoders.backbone_types import Backbone
from shortcut_core.encoders.features import Encoder
from shortcut_core.encoders.forward import Forward
from shortcut_core.runtime.devices import open_devices

SHAPE = (w.PHOTO_SIDE, w.PHOTO_SIDE, 3)
_REPEATS = 2


class InstantEncoder(Encoder):
    """Its features are each image's first 768 values."""

    def _new_function(self, kind: str) -> Forward:
        return lambda batch: {
            "pooled": batch["images"].reshape(len(batch["images"]), -1)[:, :768].astype(np.float32)
        }


def decode(paths: list[Path]) -> None:
    with ThreadPoolExecutor(usable_cores()) as pool:
        for _ in pool.map(partial(read_image, shape=SHAPE), paths):
            pass


def supply(folder: str, scratch: str, read: Callable[[Settings], Dataset]) -> None:
    cache = tempfile.mkdtemp(dir=scratch)
    settings = Settings(dataset=folder, image_size=w.PHOTO_SIDE, cache_dir=cache)
    backbone = Backbone("instant", "instant", SHAPE, NotImplemented)
    encoder = InstantEncoder(backbone, open_devices(settings), Path(cache))
    for split in read(settings).splits.values():
        encoder.pooled(split.images)


def main(folder: str, out: str, scratch: str) -> None:
    paths = sorted(Path(folder).rglob("*.jpg"))
    works = {
        "decoding": partial(decode, paths),
        "supply": partial(supply, folder, scratch, read_dataset),
        "with copies search": partial(supply, folder, scratch, load_dataset),
    }
    rates = dict.fromkeys(works, 0.0)
    for name, work in [*works.items()] * _REPEATS:
        start = time.monotonic()
        work()
        rates[name] = max(rates[name], len(paths) / (time.monotonic() - start))
    results = {"processor": w.processor(), "images": len(paths), "images_per_second": rates}
    Path(out).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as caches:
        main(sys.argv[1], sys.argv[2], caches)
