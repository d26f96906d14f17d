"""Turns the errors with which TensorFlow and HDF5 report a failed write into plain OSErrors."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

_CAUSES = ("ENOSPC", "EDQUOT", "EFBIG", "EROFS", "EACCES", "EPERM", "EIO", "ENOTDIR")


@contextmanager
def plain_write_errors(folder: Path) -> Iterator[None]:
    """Both libraries give the system's reason only as text, within errors of many types."""
    try:
        yield
    except (tf.errors.OpError, RuntimeError) as error:
        for code in (code for code, name in errno.errorcode.items() if name in _CAUSES):
            if os.strerror(code) in str(error):
                raise OSError(code, f"{os.strerror(code)} in writing {folder}") from None
        raise
