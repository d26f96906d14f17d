"""From JPEG files to features with timm or transformers and a DataLoader. Run through speed.py.

usage: python feature_peer.py BACKBONE FOLDER WORKERS OUT.npy
"""

import io
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
import workloads as w
from PIL import Image, ImageCms

MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def in_srgb(image: Image.Image) -> Image.Image:
    """Without its colour profile, a photograph would have other pixels than on our side."""
    if image.mode == "RGB" and (profile := image.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb) or image
    return image.convert("RGB")


def read(paths: list[Path]) -> Any:
    size, bilinear = (w.PHOTO_SIDE, w.PHOTO_SIDE), Image.Resampling.BILINEAR
    images = [in_srgb(Image.open(path)).resize(size, bilinear) for path in paths]
    pixels = np.stack([np.asarray(image) for image in images])
    return ((torch.from_numpy(pixels) / 255 - MEAN) / DEVIATION).permute(0, 3, 1, 2)


def main(backbone: str, folder: str, workers: str, out: str) -> None:
    torch.set_grad_enabled(False)
    if backbone == "dinov2_small":
        model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    else:
        model = timm.create_model(f"{backbone}.a1_in1k", pretrained=True, num_classes=0)
    model = model.eval().to(memory_format=torch.channels_last)

    def features(images: Any) -> Any:
        found = model(images)
        return getattr(found, "pooler_output", found)

    paths = w.photographs(folder, backbone)
    features(read(paths[:8]))
    start = time.perf_counter()
    loader = torch.utils.data.DataLoader(paths, 8, collate_fn=read, num_workers=int(workers))
    found = torch.cat([features(images) for images in loader])
    seconds = (time.perf_counter() - start) / len(paths)
    np.save(out, found.numpy())
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
