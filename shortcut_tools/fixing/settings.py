"""The settings of `shortcut fix`."""

from dataclasses import dataclass

from shortcut_core.base.errors import UserError
from shortcut_core.config.fields import setting
from shortcut_core.config.thresholds import EDITED_IMAGES
from shortcut_core.methods.distillation.settings import DeployConfig
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_core.methods.method import Method
from shortcut_core.methods.repair import Repair
from shortcut_tools.settings import ToolSettings


@dataclass(frozen=True, kw_only=True)
class FixSettings(DeployConfig, RepairConfig, ToolSettings):
    """The settings of `fix`, less those of the methods."""

    examples: str = setting(
        "",
        "A few labelled images of the kind that the model gets wrong, or marks.csv from the "
        "audit's page.",
        changes_results=False,  # Their fingerprint stands for them, so they may move.
    )
    unlabeled: str = setting(
        "",
        "A folder of images from where the model will be used. The report asks for a few labels, "
        "and the network of --deploy learns from all of them.",
        changes_results=False,
    )
    proof_images: int = setting(
        EDITED_IMAGES,
        "How many held-out images have the main cue edited, with at least 30 of each class.",
        low=30,
    )

    recall: str = setting(
        "",
        "CLASS=SHARE, such as defective=0.95. Sets the decision threshold so that this share of "
        "the class is found under every condition.",
    )
    recall_confidence: float = setting(
        0.9, "The probability with which --recall must hold on new images.", low=0.5, high=0.999
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.deploy_steps is not None and not self.deploy:
            raise UserError("--deploy_steps needs --deploy, such as --deploy=mobilenet.")
        _ = self.required_recall  # A malformed --recall is refused at once.

    @property
    def required_recall(self) -> tuple[str, float] | None:
        """The class and the share that --recall gives."""
        if not self.recall:
            return None
        name, _, text = self.recall.rpartition("=")
        try:
            share = float(text)
        except ValueError:
            share = 0.0
        if not (name.strip() and 0 < share < 1):
            raise UserError(
                f"--recall={self.recall} is not understood. Give one class and a share above 0 and "
                "below 1, such as --recall=defective=0.95."
            )
        return name.strip(), share

    @classmethod
    def runs(cls, method: Method) -> bool:
        return isinstance(method, Repair)
