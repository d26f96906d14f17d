"""Loads TensorFlow quietly, with its cloud look-ups off."""

import logging
import os
import sys

from shortcut_core.base.progress import silenced


def start_tensorflow(onednn: bool = True) -> None:
    """Imports TensorFlow without its log messages, unless it has been imported already.

    Environment variables that the user has set take precedence.
    """
    os.environ.setdefault("NO_GCE_CHECK", "true")
    if "tensorflow" in sys.modules:
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", str(int(onednn)))
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] != "3":
        return
    # Some of TensorFlow's libraries write to standard error before they read the log level.
    with silenced():
        import tensorflow  # noqa: F401
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
