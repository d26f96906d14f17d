"""--examples may not teach the model a subject that the proof is scored on."""

import numpy as np
import pytest
from PIL import Image

from helpers import bars, save_image
from shortcut_core import from_arrays
from shortcut_core.config.data import DataConfig
from shortcut_core.data.loading import load_dataset
from shortcut_tools.fixing.examples import read_examples

NEW, NEW_LABELS = bars(30, seed=1)


def patients(images_each, **settings):
    pixels, labels = bars(30 * images_each)
    columns = {"patient_id": [f"P{n % 30}" for n in range(len(labels))]}
    return load_dataset(DataConfig(**settings), from_arrays(pixels, labels, columns))


def table(root, column):
    """A new image of each of the 30 patients."""
    for n, image in enumerate(NEW):
        save_image(root / f"{n}.png", image)
    rows = [f"{n}.png,{label},p{n}" for n, label in enumerate(NEW_LABELS)]
    (root / "new.csv").write_text("\n".join([f"path,label,{column}", *rows]))
    return str(root / "new.csv")


@pytest.mark.parametrize("images_each", [1, 4])
def test_new_images_of_held_out_patients_are_left_out(tmp_path, images_each):
    dataset = patients(images_each)
    kept = read_examples(table(tmp_path, "Patient ID"), dataset, DataConfig()).split
    trained = sorted({int(name[1:]) for name in dataset.splits["train"].attributes["patient_id"]})
    assert len(trained) < 30 and np.array_equal(kept.images[:], NEW[trained])


def test_they_are_kept_if_the_splits_ignore_patients(tmp_path):
    dataset = patients(4, split_by="copies")
    assert len(read_examples(table(tmp_path, "patient_id"), dataset, DataConfig()).split) == 30


def test_examples_without_the_column_are_said_to_be_unchecked(tmp_path, capsys):
    read_examples(table(tmp_path, "note"), patients(4), DataConfig())
    assert "--examples has no column patient_id" in capsys.readouterr().err


def test_deep_examples_get_the_grey_levels_of_the_training_images(tmp_path):
    """By their own range, these dim examples would be stretched to full brightness."""
    rng = np.random.default_rng(0)
    for folder, highest in (("data", 60000), ("examples", 3000)):
        for n in range(24):
            path = tmp_path / folder / "ab"[n % 2] / f"{n}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(highest, size=(16, 16), dtype=np.uint16)).save(path)
    dataset = load_dataset(DataConfig(dataset=str(tmp_path / "data")))
    examples = read_examples(str(tmp_path / "examples"), dataset, DataConfig())
    assert 10 <= examples.split.images[:].max() <= 13
