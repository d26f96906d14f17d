"""Writes the features that each named backbone's own library gives for one fixed image.

For SigLIP it also writes one patch, the features of some sentences, and the image's logits.

The tests hold our backbones to them. It needs torch, timm, transformers and sentencepiece, and
not this project.

usage: python scripts/backbone_references.py tests/core/models/references.json
"""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

KEPT = 96  # The first values of each feature vector.
SENTENCES = ["a pattern of coloured waves", "  A Dog's photo, on SNOW (café)!", "very " * 80]


def reference_image() -> np.ndarray:
    """Coloured waves, as uint8 [224, 224, 3]. The tests make the same."""
    rows, columns = np.indices((224, 224))
    waves = [np.sin(rows / 9 + c) * np.cos(columns / (5 + 6 * c)) for c in range(3)]
    return np.rint(127.5 + 127.5 * np.stack(waves, 2)).astype(np.uint8)


def scaled(mean: list[float], deviation: list[float]) -> torch.Tensor:
    pixels = (reference_image() / 255 - np.array(mean)) / np.array(deviation)
    return torch.tensor(pixels.transpose(2, 0, 1)[None], dtype=torch.float32)


def siglip_features() -> dict[str, torch.Tensor]:
    repository = "google/siglip-base-patch16-224"
    tokens = transformers.AutoTokenizer.from_pretrained(repository)(
        SENTENCES, padding="max_length", truncation=True, return_tensors="pt"
    )
    model = transformers.AutoModel.from_pretrained(repository).eval()
    found = model(input_ids=tokens["input_ids"], pixel_values=scaled([0.5] * 3, [0.5] * 3))
    patches = found.vision_model_output.last_hidden_state.reshape(1, 14, 14, -1)
    return {
        "siglip": found.image_embeds,
        "siglip_patch_3_9": patches[:, 3, 9],
        **{f"siglip_text_{n}": vector[None] for n, vector in enumerate(found.text_embeds)},
        "siglip_logits": found.logits_per_image,
    }


def main() -> None:
    torch.set_grad_enabled(False)
    features = {}
    for name in ("resnet18", "resnet50"):
        model = timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval()
        features[name] = model(scaled(model.pretrained_cfg["mean"], model.pretrained_cfg["std"]))
    repository = "facebook/dinov2-small"
    config = json.loads(Path(hf_hub_download(repository, "preprocessor_config.json")).read_text())
    model = transformers.AutoModel.from_pretrained(repository).eval()
    features["dinov2_small"] = model(
        scaled(config["image_mean"], config["image_std"])
    ).pooler_output
    features |= siglip_features()
    lines = [
        f' "{name}": {json.dumps([round(value, 4) for value in vector[0, :KEPT].tolist()])}'
        for name, vector in features.items()
    ]
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
