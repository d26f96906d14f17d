"""An export needs no path much longer than those of its finished files."""

import os

import pytest

from helpers import smooth_network
from shortcut_core.base import files
from shortcut_core.runs.export import write_classifier

pytestmark = pytest.mark.saved_models

ROOM = 100  # The longest name in a finished export takes 57 characters.


@pytest.mark.skipif(not hasattr(os, "pathconf"), reason="needs the system's limit on paths")
def test_a_folder_near_the_limit_on_paths_can_take_an_export(tmp_path):
    length, folder = os.pathconf(tmp_path, "PC_PATH_MAX") - ROOM, tmp_path
    while (missing := length - len(str(folder))) > 1:
        folder /= "d" * min(200, missing - 1)
    with files.atomic_write(folder / "m") as scratch:
        write_classifier(scratch, smooth_network((8, 8, 1), 2), ["a", "b"])
    assert (folder / "m/saved_model/variables/variables.index").is_file()
