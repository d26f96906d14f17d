import pytest
from file_layouts import ITEMS, images, load, write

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
        ("1", "1.0"),
    ],
)
def test_near_twins_draw_a_warning_that_names_both(tmp_path, usual, twin):
    [note] = manifest(tmp_path, [twin, *[usual] * 13, *["dog"] * 10]).notes
    assert repr(usual) in note and repr(twin) in note


def test_distinct_classes_draw_none(tmp_path):
    assert manifest(tmp_path, ["cat", "car", "A+", "A-", "-1", "1", "か", "が"]).notes == ()
