"""Exports timm's MobileNetV3-Large, with a given head, from PyTorch to ONNX. See export_speed.py.

usage: python export_peer.py FOLDER

FOLDER holds head.npz, and gets one file for each of PyTorch's two exporters.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch


class Classifier(torch.nn.Module):
    """The same work as in our files: from uint8 [N, H, W, 3] to probabilities."""

    def __init__(self, kernel: np.ndarray, bias: np.ndarray) -> None:
        super().__init__()
        self.body = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True)
        self.head = torch.nn.Linear(*kernel.shape)
        self.head.load_state_dict({"weight": torch.tensor(kernel.T), "bias": torch.tensor(bias)})
        stated = self.body.pretrained_cfg
        self.mean, self.deviation = (
            255 * torch.tensor(stated[key]).view(3, 1, 1) for key in ("mean", "std")
        )

    def forward(self, images: Any) -> Any:
        scaled = (images.permute(0, 3, 1, 2).float() - self.mean) / self.deviation
        pooled = self.body.global_pool(self.body.forward_features(scaled)).flatten(1)
        return self.head(pooled).softmax(1)


def main(folder: str) -> None:
    model = Classifier(**np.load(Path(folder) / "head.npz")).eval()
    example = torch.zeros((1, 224, 224, 3), dtype=torch.uint8)
    for name in ("dynamo", "torchscript"):
        torch.onnx.export(
            model,
            (example,),
            Path(folder) / f"{name}.onnx",
            input_names=["images"],
            output_names=["probabilities"],
            dynamo=name == "dynamo",
            external_data=False,
            verbose=False,
        )
    (Path(folder) / "version.txt").write_text(torch.__version__)


if __name__ == "__main__":
    main(*sys.argv[1:])
