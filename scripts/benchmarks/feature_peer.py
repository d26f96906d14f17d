"""From JPEG files to features with timm or transformers and a DataLoader. Run through speed.py.

usage: python feature_peer.py BACKBONE FOLDER VARIANT OUT.npy

VARIANT is a key of VARIANTS: the model as it is in PyTorch, or quantised or in another runtime.
"""

import io
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
import workloads as w
from PIL import Image, ImageCms

IMAGENET = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
SCALINGS = {"resnet18": IMAGENET, "dinov2_small": IMAGENET, "siglip": (0.5, 0.5)}
BATCH = 8
Forward = Callable[[Any], Any]


class Pooled(torch.nn.Module):
    """A backbone that gives its pooled features alone."""

    def __init__(self, backbone: str) -> None:
        super().__init__()
        if backbone == "siglip":
            name = "google/siglip-base-patch16-224"
            self.model = transformers.SiglipVisionModel.from_pretrained(name)
        elif backbone == "dinov2_small":
            self.model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
        else:
            self.model = timm.create_model(f"{backbone}.a1_in1k", pretrained=True, num_classes=0)

    def forward(self, images: Any) -> Any:
        found = self.model(images)
        return getattr(found, "pooler_output", found)


def in_float32(model: Pooled, example: Any) -> Forward:
    return model.to(memory_format=torch.channels_last)


def in_int8(model: Pooled, example: Any) -> Forward:
    return torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})


def exported(model: Pooled, example: Any, folder: str) -> str:
    path = f"{folder}/float32.onnx"
    torch.onnx.export(model, (example,), path, input_names=["images"], dynamo=False)
    return path


def in_onnxruntime(model: Pooled, example: Any) -> Forward:
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        paths = exported(model, example, folder), f"{folder}/int8.onnx"
        quantize_dynamic(
            *paths, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
        )
        session = onnxruntime.InferenceSession(paths[1])
    return lambda images: session.run(None, {"images": images.contiguous().numpy()})[0]


def in_openvino(model: Pooled, example: Any) -> Forward:
    """In the precision that it picks for the processor: bfloat16 where there is that."""
    import openvino

    with tempfile.TemporaryDirectory() as folder:
        compiled = openvino.compile_model(exported(model, example, folder), "CPU")
    return lambda images: compiled(images.contiguous().numpy())[0].copy()


VARIANTS = {  # The model's form, and the loader's worker processes.
    "float32": (in_float32, 0),
    "float32, 2 workers": (in_float32, 2),
    "int8": (in_int8, 0),
    "onnxruntime int8": (in_onnxruntime, 0),
    "openvino": (in_openvino, 0),
}


def in_srgb(image: Image.Image) -> Image.Image:
    """Without its colour profile, a photograph would have other pixels than on our side."""
    if image.mode == "RGB" and (profile := image.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb) or image
    return image.convert("RGB")


def main(backbone: str, folder: str, variant: str, out: str) -> None:
    torch.set_grad_enabled(False)
    (mean, deviation), (form, workers) = SCALINGS[backbone], VARIANTS[variant]

    def read(paths: list[Path]) -> Any:
        size, bilinear = (w.PHOTO_SIDE, w.PHOTO_SIDE), Image.Resampling.BILINEAR
        images = [in_srgb(Image.open(path)).resize(size, bilinear) for path in paths]
        pixels = np.stack([np.asarray(image) for image in images])
        return ((torch.from_numpy(pixels) / 255 - mean) / deviation).permute(0, 3, 1, 2)

    paths = w.photographs(folder, backbone)
    example = read(paths[:BATCH])
    features = form(Pooled(backbone).eval(), example)
    features(example)
    start = time.perf_counter()
    loader = torch.utils.data.DataLoader(paths, BATCH, collate_fn=read, num_workers=workers)
    found = np.concatenate([features(images) for images in loader])
    seconds = (time.perf_counter() - start) / len(paths)
    np.save(out, found)
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
