"""DiffDiv: makes an ensemble disagree on a diffusion model's samples, so that members differ."""

from diffdiv_tf.api import select, sweep, train
from diffdiv_tf.settings import DiffDivSettings

__all__ = ["DiffDivSettings", "select", "sweep", "train"]
