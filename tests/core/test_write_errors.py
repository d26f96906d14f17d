"""A write that fails ends in one line that names the cause, whichever library was writing."""

import errno
import os
import pkgutil
from contextlib import contextmanager

import numpy as np
import pytest
import tensorflow as tf

from helpers import bars
from shortcut_core.runtime.write_errors import plain_write_errors
from shortcut_tools.cli import main

pytestmark = pytest.mark.saved_models

resource = pytest.importorskip("resource", reason="needs a limit on the size of files")


@contextmanager
def no_room():
    """Any write past a file's first 10 bytes fails, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    "writer",
    [
        "tensorflow:summary.create_file_writer",
        "shortcut_core.training.loop.save_variables",
        "shortcut_core.runs.export._write_network",
        "tensorflow:saved_model.save",
    ],
    ids=["logs", "checkpoint", "keras file", "saved model"],
)
def test_a_full_disk_gets_one_line_and_leaves_no_part_of_a_file(
    writer, tmp_path, monkeypatch, capsys
):
    np.savez(tmp_path / "bars.npz", **dict(zip(("images", "labels"), bars(30), strict=True)))
    module, _, name = writer.rpartition(".")  # Some imports replace TensorFlow's submodules.
    monkeypatch.setattr(pkgutil.resolve_name(module), name, no_room()(pkgutil.resolve_name(writer)))
    flags = ["--preset=smoke", "--strategy=single", "--checkpoint_seconds=0"]
    with pytest.raises(SystemExit, match="1"):
        main(["train", f"{tmp_path}/bars.npz", f"--out={tmp_path}/run", *flags])
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("shortcut: ") and os.strerror(errno.EFBIG) in last
    assert not [*tmp_path.rglob(".unfinished-*"), *tmp_path.glob("run/models/*")]


def test_another_error_of_tensorflow_s_is_left_as_it_is(tmp_path):
    with pytest.raises(tf.errors.InvalidArgumentError), plain_write_errors(tmp_path):
        tf.ones(2) + tf.ones(3)
