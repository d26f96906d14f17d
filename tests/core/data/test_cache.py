"""Whatever the cache holds is checked, and made again if it is damaged or was pruned."""

import os

import numpy as np
import pytest
from file_layouts import contents, images, load, write

from helpers import bars
from shortcut_core import from_arrays
from shortcut_core.base import files
from shortcut_core.config.settings import Settings
from shortcut_core.data import cache
from shortcut_core.data.corruptions.sets import open_benchmark
from shortcut_core.data.loading import load_dataset

DAMAGE = {
    "zeroed": lambda content: content[:-100] + bytes(100),
    "cut": lambda content: content[: len(content) // 2],
    "empty": lambda content: b"",
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["images/*.npy", "listings/*.json"])
def test_damaged_images_are_read_again(tmp_path, capsys, pattern, damage):
    data = write(tmp_path / "data", images("{0.label}/{n}.png"))
    settings = {"stream_above_mb": 0, "cache_dir": tmp_path / "cache"}
    expected = contents(load(data, **settings))
    [path] = (tmp_path / "cache").glob(pattern)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    for _ in range(2):
        assert contents(load(data, **settings)) == expected
    [line] = capsys.readouterr().err.splitlines()
    assert path.name in line and "damaged" in line


def spill(folder, level):
    """A file of a little over 1,000 bytes."""
    parts = [np.full((10, 10, 10, 1), level, np.uint8)]
    return cache.hold(parts, Settings(stream_above_mb=0, cache_dir=folder))


def test_the_least_recently_used_images_go_first(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_IMAGE_BYTES", 2500)
    first, second = (spill(tmp_path, level).path for level in (1, 2))
    os.utime(first, (1, 1))
    os.utime(second, (2, 2))
    files.seal(first)
    assert cache.reuse(first)[:].max() == 1
    third = spill(tmp_path, 3).path
    assert set(first.parent.glob("*.npy")) == {first, third}


def test_images_in_use_are_kept_and_those_of_a_killed_run_are_not(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_IMAGE_BYTES", 0)
    in_use, left = spill(tmp_path, 1), spill(tmp_path, 2).path
    left.with_name(f".{left.name}.killed.lock").touch()
    newest = spill(tmp_path, 3)
    assert (in_use[:].max(), newest[:].max()) == (1, 3)
    assert not list(left.parent.glob(f"*{left.name}*"))


def test_pruned_images_are_read_again_with_no_word(tmp_path, capsys):
    data = write(tmp_path / "data", images("{0.label}/{n}.png"))
    settings = {"stream_above_mb": 0, "cache_dir": tmp_path / "cache"}
    expected = contents(load(data, **settings))
    [path] = (tmp_path / "cache").glob("images/*.npy")
    path.unlink()
    capsys.readouterr()
    assert contents(load(data, **settings)) == expected
    assert "cache" not in capsys.readouterr().err


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_corruption_set_is_made_again(tmp_path, capsys, damage):
    settings = Settings(cache_dir=tmp_path)
    benchmark = open_benchmark(load_dataset(settings, from_arrays(*bars(30))), settings, 6, "")
    expected = benchmark.load("gaussian_noise", 1)[0][:]
    [path] = tmp_path.rglob("*.npy")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    for _ in range(2):
        np.testing.assert_array_equal(benchmark.load("gaussian_noise", 1)[0][:], expected)
    [line] = capsys.readouterr().err.splitlines()
    assert "damaged" in line
