"""The settings of where and how a run executes."""

from dataclasses import dataclass
from typing import ClassVar

from shortcut_core.config.fields import Config, execution

SWITCH = ("auto", "on", "off")
ONLY_IN_TRAINING = frozenset({"mixed_precision", "check_memory", "checkpoint_seconds", "stage_dir"})


@dataclass(frozen=True, kw_only=True)
class RuntimeConfig(Config):
    """Where and how the work is done."""

    unused: ClassVar[frozenset[str]] = ONLY_IN_TRAINING

    strategy: str = execution(
        "auto",
        "The tf.distribute strategy.",
        choices=("auto", "single", "mirrored", "multi_worker"),
    )
    devices: str = execution("", "GPU numbers such as 0,1, or cpu:N for N logical CPUs.")
    memory_growth: bool = execution(
        True, "Allocates GPU memory as it is needed, and not all at the start."
    )
    xla: str = execution(
        "auto", "Compiles with XLA. auto does so when there is exactly one GPU.", choices=SWITCH
    )
    mixed_precision: str = execution(
        "auto", "Trains in bfloat16. auto does so on GPUs that support it.", choices=SWITCH
    )
    encoder_precision: str = execution(
        "auto",
        "The precision of a frozen siglip or dinov2_small on a CPU. auto uses int8 for 200 images "
        "or more, if that is quicker on this machine. A resumed run keeps its earlier precision. "
        "predict and evaluate use int8 if the model's run did.",
        choices=("auto", "float32", "int8"),
    )
    deterministic: bool = execution(False, "Uses only deterministic kernels, which are slower.")
    onednn: bool = execution(True, "Uses oneDNN's CPU kernels. See docs/results/performance.md.")
    check_memory: bool = execution(
        True, "Refuses to start a run that is estimated not to fit in memory."
    )
    checkpoint_seconds: float = execution(60.0, "Seconds between checkpoints.", low=0)
    stage_dir: str = execution(
        "", "A folder in which several runs share finished work, such as a trained baseline."
    )
