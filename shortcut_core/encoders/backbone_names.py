"""The backbones that have short names. Any keras-hub preset, folder or .keras file works too."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NamedBackbone:
    """A pretrained network on the Hugging Face hub."""

    repository: str
    summary: str


BACKBONES = {
    "resnet18": NamedBackbone(
        "timm/resnet18.a1_in1k", "ResNet-18 trained on ImageNet; the quickest (47 MB)."
    ),
    "resnet50": NamedBackbone("timm/resnet50.a1_in1k", "ResNet-50 trained on ImageNet (102 MB)."),
    "dinov2_small": NamedBackbone(
        "facebook/dinov2-small",
        "DINOv2 ViT-S/14, self-supervised; the most accurate, and four times slower (88 MB).",
    ),
}
