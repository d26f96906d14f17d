"""DiffDiv: diversifies an ensemble by training it to disagree on a diffusion model's samples."""

from diffdiv_tf.api import select, sweep, train
from diffdiv_tf.settings import DiffDivSettings

__all__ = ["DiffDivSettings", "select", "sweep", "train"]
