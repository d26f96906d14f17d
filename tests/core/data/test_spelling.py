import pytest
from file_layouts import ITEMS, TEST, TRAIN, images, load, write

from helpers import bars
from shortcut_core import from_arrays

WIDE_CAT = "\uff43\uff41\uff54"


def manifest(tmp_path, labels):
    rows = "".join(f"{n}.png,{labels[n % len(labels)]}\n" for n in range(len(ITEMS)))
    return load(write(tmp_path, images("{n}.png") | {"m.csv": "path,label\n" + rows}) / "m.csv")


@pytest.mark.parametrize(("usual", "other"), [("café", "cafe\u0301"), ("cat", WIDE_CAT)])
def test_equivalent_spellings_are_one_class(tmp_path, usual, other):
    labels = [other, usual, usual, "dog"]
    assert manifest(tmp_path / "table", labels).classes == (usual, "dog")
    files = {f"{labels[n % 4]}/{n}.png": item.png for n, item in enumerate(ITEMS)}
    assert load(write(tmp_path / "folders", files)).classes == (usual, "dog")
    assert from_arrays(bars(8)[0], labels * 2).classes == (usual, "dog")


def test_a_spelling_with_no_rival_and_a_superscript_stay_as_typed(tmp_path):
    assert set(manifest(tmp_path, [WIDE_CAT, "x2", "x²"]).classes) == {WIDE_CAT, "x2", "x²"}


@pytest.mark.parametrize(
    ("usual", "twin"),
    [
        ("cat", "cat."),
        ("cat", "Cat"),
        ("cat", "cats"),
        ("cat", "cat\u200b"),
        ("cat", "c\u0430t"),
        ("café", "cafe"),
        ("great dane", "great_dane"),
        ("giraffe", "girafe"),
        ("1", "01"),
    ],
)
def test_near_twins_draw_a_warning_that_names_both(tmp_path, usual, twin):
    notes = manifest(tmp_path, [twin, *[usual] * 13, *["dog"] * 10]).notes
    assert any(repr(usual) in note and repr(twin) in note for note in notes)


def test_distinct_classes_draw_none(tmp_path):
    assert manifest(tmp_path, ["cat", "car", "A+", "A-", "-1", "1", "か", "が"]).notes == ()


def in_two_splits(tmp_path, train, test):
    rows = [
        f"{item.id}.png,{labels[n % len(labels)]},{item.split}"
        for items, labels in ((TRAIN, train), (TEST, test))
        for n, item in enumerate(items)
    ]
    files = images("{0.id}.png") | {"m.csv": "\n".join(["path,label,split", *rows])}
    return load(write(tmp_path, files) / "m.csv")


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (("Cat", "Dog"), ("cat", "DOG")),
        (("great dane", "pug"), ("Great_Dane", "pug")),
        (("GreatDane", "pug"), ("great-dane", "pug")),
        (("01", "02"), ("1", "2")),
        (("0", "1"), ("0.0", "1.00E+00")),
    ],
)
def test_spellings_that_never_meet_in_a_split_are_one_class(tmp_path, train, test):
    dataset = in_two_splits(tmp_path, train, test)
    assert dataset.classes == train
    assert dataset.splits["test"].labels.tolist() == [0, 1] * 3


@pytest.mark.parametrize(
    ("train", "test"),
    [(("A", "a"), ("a",)), (("A", "A-"), ("A+",)), (("1", "12"), ("-1", "1_2", "1.2"))],
)
def test_spellings_that_meet_or_mean_other_things_stay_apart(tmp_path, train, test):
    assert set(in_two_splits(tmp_path, train, test).classes) == {*train, *test}


def test_folders_and_arrays_follow_the_same_rule(tmp_path):
    files = {f"train/{('Cat', 'Dog')[n % 2]}/{n}.png": item.png for n, item in enumerate(TRAIN)}
    files |= {f"test/{('cat', 'dog')[n % 2]}/{n}.png": item.png for n, item in enumerate(TEST)}
    assert load(write(tmp_path, files)).classes == ("Cat", "Dog")
    pixels = bars(4)[0]
    dataset = from_arrays(pixels[:2], ["Cat", "Dog"], test=(pixels[2:], ["dog", "cat"]))
    assert dataset.classes == ("Cat", "Dog") and dataset.splits["test"].labels.tolist() == [1, 0]


def test_one_number_is_one_class(tmp_path):
    assert manifest(tmp_path, ["1", "1.0", "0", "0.0"]).classes == ("0", "1")
