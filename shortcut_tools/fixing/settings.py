"""The settings of `shortcut fix`."""

from dataclasses import dataclass

from shortcut_core.config.fields import setting
from shortcut_core.config.thresholds import EDITED_IMAGES
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_core.methods.method import Method
from shortcut_core.methods.repair import Repair
from shortcut_tools.settings import ToolSettings


@dataclass(frozen=True, kw_only=True)
class FixSettings(RepairConfig, ToolSettings):
    """The settings of `fix`, less those of the methods."""

    examples: str = setting(
        "",
        "A few labelled images of the kind that goes wrong, or marks.csv from the audit's page.",
        changes_results=False,  # Their fingerprint stands for them, so they may move.
    )
    unlabeled: str = setting(
        "",
        "A folder of images from where the model will be used. The report asks for a few labels.",
        changes_results=False,
    )
    proof_images: int = setting(
        EDITED_IMAGES,
        "Held-out images in which the main cue is edited. At least 30 a class are.",
        low=30,
    )

    @classmethod
    def runs(cls, method: Method) -> bool:
        return isinstance(method, Repair)
