"""The backbones that have short names. Any keras-hub preset, folder or .keras file works too."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NamedBackbone:
    """A pretrained network on the Hugging Face hub."""

    repository: str  # OWNER/NAME@REVISION. With the revision fixed, a name keeps its weights.
    summary: str
    tolerates_int8: bool = False  # Whether its features were seen to keep their worth in int8.
    audited_by: str | None = None  # A quicker backbone, for the many views that `fix` audits.


BACKBONES = {
    "mobilenet": NamedBackbone(
        "timm/mobilenetv3_large_100.ra_in1k@96f46a1c52932f27492dff66c72378eb99b443a7",
        "MobileNetV3-Large trained on ImageNet; the smallest and quickest (22 MB).",
    ),
    "resnet18": NamedBackbone(
        "timm/resnet18.a1_in1k@491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "ResNet-18 trained on ImageNet; quick (47 MB).",
    ),
    "resnet50": NamedBackbone(
        "timm/resnet50.a1_in1k@767268603ca0cb0bfe326fa87277f19c419566ef",
        "ResNet-50 trained on ImageNet (102 MB).",
    ),
    "dinov2_small": NamedBackbone(
        "facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "DINOv2 ViT-S/14, self-supervised; more accurate, and four times slower (88 MB).",
        tolerates_int8=True,
        audited_by="resnet18",
    ),
    "siglip": NamedBackbone(
        "google/siglip-base-patch16-224@7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
        "SigLIP ViT-B/16, trained on captions, which encodes text too; the slowest (816 MB).",
        tolerates_int8=True,
        audited_by="resnet18",
    ),
}


def tolerates_int8(name: str | None) -> bool:
    """Whether --backbone=`name` may run in int8."""
    known = BACKBONES.get((name or "").lower())
    return known is not None and known.tolerates_int8
