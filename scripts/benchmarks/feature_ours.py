"""From JPEG files to cached features, as a run does it. Run through speed.py.

usage: python feature_ours.py BACKBONE FOLDER OUT.npy
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import workloads as w
from ours import matmul_rate

from shortcut_core.runtime.startup import start_tensorflow


def main(backbone: str, folder: str, out: str) -> None:
    start_tensorflow()
    from shortcut_core.config.settings import Settings
    from shortcut_core.data.images.decoding import decode_or_reuse
    from shortcut_core.encoders import int8
    from shortcut_core.encoders.backbone_names import tolerates_int8
    from shortcut_core.encoders.backbones import open_backbone
    from shortcut_core.encoders.features import Encoder
    from shortcut_core.runtime.devices import open_devices

    shape, paths = (w.PHOTO_SIDE, w.PHOTO_SIDE, 3), w.photographs(folder, backbone)
    with tempfile.TemporaryDirectory() as cache:
        settings = Settings(backbone=backbone, devices="cpu", cache_dir=cache)
        devices = open_devices(settings)
        in_int8 = tolerates_int8(backbone) and int8.is_quicker()
        encoder = Encoder(open_backbone(backbone, shape), devices, Path(cache), in_int8)
        encoder.pooled(np.zeros((8, *shape), np.uint8), cache=False)
        start = time.perf_counter()
        found = encoder.pooled(decode_or_reuse(list(map(str, paths)), settings, shape).images)
        seconds = (time.perf_counter() - start) / len(paths)
    np.save(out, found)
    record = {"seconds": seconds, "in_int8": in_int8, "flops": w.FLOPS[backbone]}
    print(json.dumps(record | {"peak": matmul_rate(2048)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
