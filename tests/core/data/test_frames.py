"""DataFrames, tf.data and lists give the same dataset as the arrays or the manifest would."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import shortcut_tools
from helpers import bars, save_image
from shortcut_core import UserError, from_arrays
from shortcut_core.config.data import DataConfig
from shortcut_core.data.in_memory import data_in_memory, images_in_memory, with_named_classes
from shortcut_core.data.loading import read_dataset

IMAGES, LABELS = bars(12, classes=2, size=8, channels=3)
SITES = np.array(["leeds", "york", "york"] * 4)
EXPECTED = from_arrays(IMAGES, LABELS, {"site": SITES})
slices = tf.data.Dataset.from_tensor_slices


def frame(**changes):
    columns = {"image": list(IMAGES), "label": LABELS, "site": SITES} | changes
    return pd.DataFrame({k: v for k, v in columns.items() if v is not None}, index=range(24, 0, -2))


def read(data, **chosen):
    given, chosen = data_in_memory(data, chosen)
    return given or read_dataset(DataConfig(**chosen))


FORMS = {
    "a series of conditions": lambda: (IMAGES, LABELS, pd.Series(SITES, name="site")),
    "a frame of conditions": lambda: (IMAGES / 255, LABELS, pd.DataFrame({"site": SITES})),
    "pillow images": lambda: (list(map(Image.fromarray, IMAGES)), list(LABELS), {"site": SITES}),
    "columns": lambda: (frame()["image"], frame()["label"], frame()[["site"]]),
    "a frame": frame,
    "other column names": lambda: frame().rename(columns={"image": "scan", "label": "Class"}),
    "embeddings beside": lambda: frame(embedding=list(np.ones((12, 5)))),
    "tf.data triples": lambda: slices((IMAGES, LABELS, {"site": SITES})).batch(5),
    "tf.data dictionaries": lambda: slices({"image": IMAGES, "label": LABELS, "site": SITES}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_images_labels_and_conditions(form):
    assert read(FORMS[form]()).fingerprint() == EXPECTED.fingerprint()


def test_conditions_stay_with_their_images_when_tf_data_reshuffles():
    train = read(slices((IMAGES, LABELS, SITES)).shuffle(12)).splits["train"]
    site_of = dict(zip(EXPECTED.splits["train"].digests, SITES, strict=True))
    assert [site_of[digest] for digest in train.digests] == list(train.attributes["condition"])


def test_a_frame_of_paths_is_read_as_the_same_frame_of_arrays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [f"scans/{index}.png" for index in range(12)]
    for path, image in zip(paths, IMAGES, strict=True):
        save_image(tmp_path / path, image)
    more = {"label": None, "dx": LABELS * 1.0, "split": ["train", "train", "Test"] * 4}
    of_paths, of_arrays = frame(image=paths, **more), frame(**more)
    expected = read(of_arrays).fingerprint()
    assert read(of_paths).fingerprint() == expected and "test" in expected
    monkeypatch.chdir(tmp_path / "scans")
    assert read(of_paths, data_dir=tmp_path, label_column="DX").fingerprint() == expected
    assert images_in_memory(of_paths, {"data_dir": ".."})[0] == str(tmp_path / paths[0])
    of_paths.iloc[0, 0] = "lost.png"
    [skipped] = read(of_paths, data_dir=tmp_path).skipped
    assert skipped["path"] == str(tmp_path / "lost.png")


def test_class_names_name_whole_number_labels_in_their_order():
    named = data_in_memory((IMAGES, LABELS), {"class_names": ["good", "cracked"]})[0]
    assert named.classes == ("good", "cracked")
    np.testing.assert_array_equal(named.splits["train"].labels, LABELS)
    only_second = from_arrays(IMAGES, np.ones(12))
    assert with_named_classes(only_second, named.classes).classes == ("cracked",)


@pytest.mark.parametrize(
    ("data", "names", "classes"),
    [
        ((IMAGES, LABELS + 1), ["good", "cracked"], ("1", "2")),
        ((IMAGES, LABELS), {0: "good", 1: "cracked"}, ("0", "1")),
        ((IMAGES, LABELS), ["cell", "cell"], ("0", "1")),
        ((IMAGES, SITES), ["north", "south"], ("leeds", "york")),
        (EXPECTED, ["good", "cracked"], ("0", "1")),
    ],
)
def test_other_class_names_only_describe_the_classes(data, names, classes):
    assert data_in_memory(data, {"class_names": names})[0].classes == classes


def test_images_without_labels_come_in_every_form():
    pillow = [Image.fromarray(image).convert("RGBA") for image in IMAGES]
    forms = (IMAGES / 255, pillow, frame(label=None), frame()["image"], tf.constant(IMAGES))
    for form in (*forms, slices(IMAGES).batch(5), slices((IMAGES, LABELS))):
        np.testing.assert_array_equal(images_in_memory(form, {}), IMAGES)


MISTAKES = {
    "not a value of type ndarray": lambda: IMAGES,
    "not a value of type tuple": lambda: (IMAGES,),
    "Images must be numbers": lambda: (None, LABELS),
    "differ in shape": lambda: ([IMAGES[0], IMAGES[1, :4]], [0, 1]),
    "none missing": lambda: frame(label=["a", None] * 6),
    "Labels must be": lambda: (IMAGES[:2], [[0], [0, 1]]),
    "one number or text for each image": lambda: (IMAGES, LABELS, "site"),
    "12 images and 3 of condition": lambda: (IMAGES, LABELS, SITES[:3]),
    "is empty": lambda: frame().iloc[:0],
    "no column of image paths or arrays": lambda: frame(image=None),
    "several columns of image": lambda: frame(mask=list(IMAGES)),
    "Give label_column one of image, site": lambda: frame(label=None),
    "same name": lambda: frame(Site=SITES),
    "Row 24 of the DataFrame: the split is 'leeds'": lambda: frame(split=SITES),
    "sample weight": lambda: slices((IMAGES, LABELS, np.ones(12))),
    "must give": lambda: slices(IMAGES),
    "must not repeat": lambda: slices((IMAGES, LABELS)).repeat(),
    "Decode them": lambda: slices((SITES, LABELS)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_bad_data_is_a_user_error(message):
    with pytest.raises(UserError, match=message):
        shortcut_tools.inspect(MISTAKES[message]())
