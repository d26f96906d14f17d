import numpy as np
import pytest
from file_layouts import images, load, table, write
from hypothesis import given
from hypothesis import strategies as st

from helpers import bars
from shortcut_core import UserError, from_arrays
from shortcut_core.config.data import DataConfig
from shortcut_core.data.dataset import Split, Straddle
from shortcut_core.data.loading import load_dataset


@given(st.integers(0, 99))
def test_a_patient_and_the_copies_of_an_image_stay_in_one_split(seed):
    rng = np.random.default_rng(seed)
    pixels, labels = bars(600, seed=seed)
    patients = rng.integers(100, size=600)
    pixels[:5] = pixels[6:11]
    data = from_arrays(pixels, labels, {"Patient ID": patients})
    splits = load_dataset(DataConfig(split_by="patient_id", split_seed=seed), data).splits.values()
    assert sum(len(set(s.attributes["Patient ID"])) for s in splits) == len(set(patients))
    assert sum(len(set(s.digests)) for s in splits) == 595
    shares = np.array([np.bincount(split.labels) for split in splits]) / 200
    np.testing.assert_allclose(shares, np.repeat([[0.72], [0.08], [0.2]], 3, 1), atol=0.07)


def test_three_cameras_are_enough_and_two_are_not():
    pixels, labels = bars(90)
    config = DataConfig(split_by="camera")
    splits = load_dataset(
        config, from_arrays(pixels, labels, {"camera": np.arange(90) // 30})
    ).splits
    assert [len(set(split.attributes["camera"])) for split in splits.values()] == [1, 1, 1]
    with pytest.raises(UserError, match="too few values of camera"):
        load_dataset(config, from_arrays(pixels, labels, {"camera": np.arange(90) // 45}))
    with pytest.raises(UserError, match=r"--split_by=camera is not a column.*site"):
        load_dataset(config, from_arrays(pixels, labels, {"site": labels}))


@pytest.mark.parametrize(
    ("column", "settings"), [("camera", {"split_by": "camera"}), ("patient", {})]
)
def test_a_column_that_straddles_the_users_splits_is_reported(column, settings):
    pixels, labels = bars(90)
    owners = np.array([f"SECRET{n // 3}" for n in range(90)])
    test = (pixels[58:], labels[58:], {column: np.char.lower(owners[58:])})
    data = from_arrays(pixels[:58], labels[:58], {column: owners[:58]}, test=test)
    dataset = load_dataset(DataConfig(**settings), data)
    assert dataset.straddling == (Straddle(column, 1, 3),)
    assert dataset.straddling[0].sentence in dataset.notes
    assert "secret" not in str(dataset.describe()).lower()


def test_carving_across_patients_suggests_the_flag(tmp_path):
    files = images("{n}.png") | {
        "m.csv": table("path,label,lesion_id", "{n}.png,{0.label},x{0.split}")
    }
    dataset = load(write(tmp_path, files) / "m.csv")
    assert dataset.straddling == () and "--split_by=lesion_id" in dataset.notes[0]
    names = Split.joined(list(dataset.splits.values())).names
    assert sorted(names) == sorted(str(tmp_path / name) for name in files if name != "m.csv")
