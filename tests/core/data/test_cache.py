"""Whatever the cache holds is checked, and made again if it is damaged."""

import numpy as np
import pytest
from file_layouts import contents, images, load, write

from helpers import bars
from shortcut_core import from_arrays
from shortcut_core.config.settings import Settings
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
