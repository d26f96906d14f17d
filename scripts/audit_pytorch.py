"""Trains a small PyTorch network on coloured digits, and audits it as a function and as ONNX.

It needs the demo and onnx extras, and: pip install torch onnxscript

usage: python scripts/audit_pytorch.py FOLDER
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from torch import nn

import shortcut_tools
from shortcut_core.config.data import DataConfig
from shortcut_core.data.loading import load_dataset

DATA = "colored_digits"


def as_tensor(images: np.ndarray) -> torch.Tensor:
    """uint8 [N, H, W, C] as the network was trained: channels first, in [0, 1]."""
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


def trained_network() -> nn.Module:
    """Three passes of plain training."""
    torch.manual_seed(0)
    train = load_dataset(DataConfig(dataset=DATA)).splits["train"]
    images, labels = as_tensor(train.images[:]), torch.from_numpy(train.labels).long()
    network = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 6 * 6, 10)),
    )
    optimizer = torch.optim.Adam(network.parameters())
    for _ in range(3):
        for batch in torch.randperm(len(labels)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
    return network.eval()


def main() -> None:
    """Prints what each audit found."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    network = trained_network()
    torch.onnx.export(network, (torch.zeros(1, 3, 28, 28),), folder / "model.onnx", verbose=False)

    @torch.no_grad()
    def scores(images: np.ndarray) -> np.ndarray:
        return network(as_tensor(images)).numpy()

    audits = {
        "function": shortcut_tools.audit(DATA, scores, input_range="byte", out=folder / "function"),
        "onnx": shortcut_tools.audit(DATA, folder / "model.onnx", out=folder / "onnx"),
    }
    record = {
        form: {key: audit.results[key] for key in ("input_range", "findings")}
        for form, audit in audits.items()
    }
    print(json.dumps(record, indent=1))


if __name__ == "__main__":
    main()
