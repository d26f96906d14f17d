"""Which images stay together when splits are carved, and which leave the user's own splits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from look_alikes import EDITS, chests, cropped, discs, saved
from PIL import Image
from scenes import scenes

from helpers import bars, save_image, slow
from shortcut_core import UserError, from_arrays
from shortcut_core.config.data import DataConfig
from shortcut_core.data.dataset import Dataset, Split, Straddle
from shortcut_core.data.loading import load_dataset


def load(data, **settings):
    if isinstance(data, Dataset):
        return load_dataset(DataConfig(**settings), data)
    return load_dataset(DataConfig(dataset=str(data), **settings))


def cut(dataset, source_of):
    """How many sources have images in two splits. `source_of` maps a file's name to its source."""
    held = [
        {source_of(path.rpartition("/")[2]) for path in split.names}
        for split in dataset.splits.values()
    ]
    return sum(map(len, held)) - len(set.union(*held))


def source_count(dataset):
    return len(set(Split.joined(list(dataset.splits.values())).sources))


def values_in(dataset, column):
    return [len(set(split.attributes[column])) for split in dataset.splits.values()]


def visit(subject, number):
    """Images of a subject are alike, and far from being copies."""
    pictures = scenes(120).astype(float)
    return 0.55 * pictures[subject] + 0.45 * pictures[30 + (3 * subject + number) % 90]


@given(st.integers(0, 99))
def test_a_patient_and_the_copies_of_an_image_stay_in_one_split(seed):
    rng = np.random.default_rng(seed)
    pixels, labels = bars(600, seed=seed)
    patients = rng.integers(100, size=600)
    pixels[:5] = pixels[6:11]
    dataset = load(from_arrays(pixels, labels, {"Patient ID": patients}), split_seed=seed)
    splits = dataset.splits.values()
    assert sum(values_in(dataset, "Patient ID")) == len(set(patients))
    assert sum(len(set(s.digests)) for s in splits) == 595
    shares = np.array([np.bincount(split.labels) for split in splits]) / 200
    np.testing.assert_allclose(shares, np.repeat([[0.72], [0.08], [0.2]], 3, 1), atol=0.07)


def test_none_switches_it_off_and_gives_the_splits_of_data_with_no_ties():
    pixels, labels = bars(90)
    off = load(from_arrays(pixels, labels, {"patient": np.arange(90) // 6}), split_by="none")
    plain = load(from_arrays(pixels, labels))
    assert np.array_equal(off.splits["test"].digests, plain.splits["test"].digests)
    assert plain.splits["test"].fingerprint() == "771ec64e71577097"  # Published figures need it.


def test_three_cameras_are_enough_and_two_are_not():
    pixels, labels = bars(90)
    three = load(from_arrays(pixels, labels, {"camera": np.arange(90) // 30}), split_by="camera")
    assert values_in(three, "camera") == [1, 1, 1]
    with pytest.raises(UserError, match=r"too few sources.*a value of camera"):
        load(from_arrays(pixels, labels, {"camera": np.arange(90) // 45}), split_by="camera")
    with pytest.raises(UserError, match=r"--split_by=camera is not a column.*site"):
        load(from_arrays(pixels, labels, {"site": labels}), split_by="camera")


def test_a_subject_column_of_few_values_is_asked_about():
    data = from_arrays(*bars(90), {"subject": np.repeat(["art", "maps", "music"], 30)})
    with pytest.raises(UserError, match=r"only 3 values.*--split_by=subject.*--split_by=copies"):
        load(data)
    assert values_in(load(data, split_by="copies"), "subject") == [3, 3, 3]


def test_neither_a_blank_slice_nor_a_visit_number_ties_all_patients_together():
    pixels, labels = bars(120)
    pixels[::6] = 0
    columns = {"patient": np.arange(120) // 6, "study": np.arange(120) % 6}
    assert source_count(load(from_arrays(pixels, labels, columns))) == 20 + 1


def test_a_class_of_one_subject_gets_no_test_figure_and_one_of_two_does():
    patients = np.arange(120) // 6
    labels = np.array([0] * 17 + [1, 1, 2])[patients]
    dataset = load(from_arrays(bars(120)[0], labels, {"patient": patients}, classes=list("abc")))
    assert set(dataset.splits["test"].labels) == {0, 1}
    assert set(dataset.splits["train"].labels) == {0, 1, 2}
    assert "no test figure for c: there are too few subjects" in " ".join(dataset.notes)


def test_dicom_patients_stay_together(tmp_path):
    pydicom = pytest.importorskip("pydicom")
    for n, pixels in enumerate(bars(40)[0]):
        stored = pydicom.Dataset()
        stored.SOPClassUID, stored.PatientID = "1.2.840.10008.5.1.4.1.1.7", f"SECRET{n // 4}"
        stored.set_pixel_data(pixels[..., 0], "MONOCHROME2", 8)
        (folder := tmp_path / "ab"[n // 20]).mkdir(exist_ok=True)
        stored.save_as(folder / f"IM{n:03}", enforce_file_format=True)
    dataset = load(tmp_path)
    assert cut(dataset, lambda name: int(name[2:]) // 4) == 0
    assert "SECRET" not in str(dataset.describe())


def test_a_photograph_saved_at_four_qualities_stays_together(tmp_path):
    for n, quality in np.ndindex(30, 4):
        path = tmp_path / "ab"[n % 2] / f"{30 * quality + n}.jpg"
        save_image(path, scenes(120)[n], quality=95 - 5 * quality)
    dataset = load(tmp_path)
    assert cut(dataset, lambda name: int(name[:-4]) % 30) == 0


@pytest.mark.parametrize(
    "pattern",
    ["{0:05}_{1:03}.png", "clip{0}_{1:04}.png", "p{0}v{1}.png", "2024_S{0}-visit-{1}.png"],
)
def test_a_stem_that_the_images_bear_out_stays_together(tmp_path, pattern):
    subject_of = {pattern.format(*pair): pair[0] for pair in np.ndindex(20, 3)}
    for subject, number in np.ndindex(20, 3):
        path = tmp_path / "ab"[subject % 2] / pattern.format(subject, number)
        save_image(path, visit(subject, number))
    assert cut(load(tmp_path), subject_of.get) == 0


def test_a_subjects_folder_stays_together(tmp_path):
    for subject, number in np.ndindex(20, 3):
        folder = tmp_path / "ab"[subject % 2] / f"mouse {subject}"
        save_image(folder / f"{3 * subject + number}.png", visit(subject, number))
    assert cut(load(tmp_path), lambda name: int(name[:-4]) // 3) == 0


@slow
@pytest.mark.parametrize("images", [scenes(120), discs(120, 4), chests(120, 4)[:, ::2, ::2]])
@pytest.mark.parametrize(
    "pattern", ["{label}_{n:03}.png", "IMG_{n:04}.png", "{label}.{n}.png", "batch{batch}_{n}.png"]
)
def test_a_counter_in_the_names_ties_nothing(tmp_path, pattern, images):
    for index, image in enumerate(images[:60]):
        label, n = ("cat", "dog")[index % 2], index // 2
        save_image(tmp_path / label / pattern.format(label=label, n=n, batch=n // 3), image)
    assert source_count(load(tmp_path)) == 60


@pytest.mark.parametrize("restarts", [False, True])
def test_a_stem_in_two_splits_leaks_unless_the_numbering_starts_again(tmp_path, restarts):
    for subject, number in np.ndindex(30, 3):
        held = subject >= 20 or (not restarts and subject < 4 and number == 2)
        folder = tmp_path / ("test" if held else "train") / "ab"[subject % 2]
        name = f"{subject % 20 if restarts else subject:05}_{number:03}.png"
        save_image(folder / name, visit(subject, number))
    dataset = load(tmp_path)
    assert len(dataset.splits["test"]) == 30
    assert dataset.describe()["leaked"] == ({} if restarts else {"test": 4})


def test_exported_copies_of_test_images_are_left_out_of_the_test_split(tmp_path):
    edits = [
        EDITS["turned"],
        lambda image: cropped(EDITS["mirrored"](image), 0.3, 0, 1, 0.7),
        lambda image: cropped(EDITS["turned"](image), 0, 0.25, 0.75, 1),
        lambda image: image.rotate(30),
    ]
    for n, pixels in enumerate(scenes(120)[:70]):
        split, label = "test" if n < 30 else "train", "ab"[n % 2]
        save_image(tmp_path / split / label / f"shot{n}.jpg", pixels)
        if n < 20:
            copy = saved(edits[n % 4](Image.fromarray(pixels)).resize((48, 48)), 90)
            save_image(tmp_path / "train" / label / f"shot{n}_jpg.rf.{n**7:032x}.jpg", copy)
    dataset = load(tmp_path)
    assert len(dataset.duplicates) == 20
    assert (len(dataset.splits["test"]), dataset.describe()["splits"]["test"]) == (10, 30)
    trained = Split.joined([dataset.splits["train"], dataset.splits["validation"]])
    assert np.isin(dataset.leaked["test"].copies, trained.copies).all()


@pytest.mark.parametrize(
    ("column", "settings"), [("camera", {"split_by": "camera"}), ("patient", {})]
)
def test_a_subject_in_two_of_the_users_splits_is_left_out_and_reported(column, settings):
    pixels, labels = bars(90)
    owners = np.array([f"SECRET{n // 3}" for n in range(90)])
    test = (pixels[58:], labels[58:], {column: np.char.lower(owners[58:])})
    data = from_arrays(pixels[:58], labels[:58], {column: owners[:58]}, test=test)
    dataset = load(data, **settings)
    assert dataset.straddling == (Straddle(column, 1, 3),)
    assert np.array_equal(dataset.splits["test"].images[:], pixels[60:])
    assert "2 of 32 test images are left out" in " ".join(dataset.notes)
    assert "secret" not in str(dataset.describe()).lower()
    assert len(load(data, split_by="none").splits["test"]) == 32


def test_a_test_split_that_leaks_entirely_is_carved_anew():
    pixels, labels = bars(90)
    dataset = load(from_arrays(pixels, labels, test=(pixels[:30], labels[:30])))
    assert dataset.carved == ("validation", "test") and len(dataset.leaked["test"]) == 30
    assert not np.isin(dataset.splits["test"].digests, dataset.splits["train"].digests).any()
    assert "All 30 of the data's own test images are left out" in " ".join(dataset.notes)


def test_a_named_benchmark_keeps_its_splits():
    pixels, labels = bars(90)
    data = from_arrays(pixels[:70], labels[:70], test=(pixels[60:], labels[60:]))
    dataset = load(Dataset("mnist", data.classes, data.splits, published=True))
    assert len(dataset.splits["test"]) == 30 and len(dataset.duplicates) == 10


def test_images_from_elsewhere_join_only_the_sources_whose_pixels_they_have():
    pixels, labels = bars(70)
    data = from_arrays(pixels[:60], labels[:60], {"patient": np.arange(60) // 6})
    pool = Split.joined(list(load(data).splits.values()))
    sources = Split.joined([Split.of(pixels[54:], labels[54:]), pool]).sources
    assert len(set(sources[:6])) == 1 and sources[0] in pool.sources
    assert len(set(sources)) == 10 + 10


def test_training_on_one_class_is_refused_as_such(tmp_path):
    for n, folder in enumerate(["train/good"] * 6 + ["test/good", "test/scratch"]):
        save_image(tmp_path / folder / f"{n}.png", np.full((4, 4), n))
    with pytest.raises(UserError, match="training has only one class, good"):
        load(tmp_path)
