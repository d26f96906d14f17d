"""The settings of --deploy. Importing this loads no TensorFlow."""

from dataclasses import dataclass

from shortcut_core.config.fields import Config, setting

OWN_MODEL_STEPS = 400


@dataclass(frozen=True, kw_only=True)
class DeployConfig(Config):
    """Which small network the repaired model teaches, and for how long."""

    deploy: str = setting(
        "",
        "Also gives models/small: a small network that the repaired model teaches. It is "
        "mobilenet, resnet18, any other --backbone, or a Keras file of your own.",
    )
    deploy_steps: int | None = setting(
        None,
        "Steps in which every layer of that network is fine-tuned. Default: 0 for a pretrained "
        f"network, which then only gets a new last layer, and {OWN_MODEL_STEPS} for a Keras file.",
        low=0,
        unset="",
    )
