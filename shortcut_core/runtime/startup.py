"""Loads TensorFlow quietly, with its cloud look-ups off."""

import logging
import os
import sys

from shortcut_core.base.progress import silenced


def start_tensorflow(onednn: bool = True) -> None:
    """Variables that the user has set win. A program that has TensorFlow already keeps its own."""
    os.environ.setdefault("NO_GCE_CHECK", "true")
    if "tensorflow" in sys.modules:
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", str(int(onednn)))
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] != "3":
        return
    # Some of TensorFlow's libraries write to the descriptor before they read the log level.
    with silenced():
        import tensorflow  # noqa: F401
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
