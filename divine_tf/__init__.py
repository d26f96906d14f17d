"""DIVINE: finds the pixels that a classifier relies on, and trains one that uses others too."""

from divine_tf.api import audit, sweep, train
from divine_tf.settings import DivineSettings

__all__ = ["DivineSettings", "audit", "sweep", "train"]
