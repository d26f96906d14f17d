"""Converts TensorFlow's and HDF5's errors for a failed write into plain OSErrors."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

_CAUSES = ("ENOSPC", "EDQUOT", "EFBIG", "EROFS", "EACCES", "EPERM", "EIO", "ENOTDIR")


def write_failure(error: Exception) -> int | None:
    """Returns a failed write's errno, which these libraries give only in the error's text."""
    codes = (code for code, name in errno.errorcode.items() if name in _CAUSES)
    return next((code for code in codes if os.strerror(code) in str(error)), None)


@contextmanager
def plain_write_errors(folder: Path) -> Iterator[None]:
    """Raises OSError for a write to `folder` that fails in TensorFlow or HDF5."""
    try:
        yield
    except (tf.errors.OpError, RuntimeError) as error:
        if code := write_failure(error):
            raise OSError(code, f"{os.strerror(code)} in writing {folder}") from None
        raise
