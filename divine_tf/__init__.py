"""DIVINE: finds a classifier's dominant pixels, and trains one that also uses the others."""

from divine_tf.api import audit, sweep, train
from divine_tf.settings import DivineSettings

__all__ = ["DivineSettings", "audit", "sweep", "train"]
