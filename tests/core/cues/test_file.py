import pytest

from shortcut_core import UserError
from shortcut_core.audit.checks import checks_named
from shortcut_core.cues.file import name_pattern


@pytest.mark.parametrize(
    ("path", "label", "pattern"),
    [
        ("a/IMG_0042.JPG", "cat", "img_#"),
        ("a/cat.7.jpg", "cat", "<class>.#"),
        ("a/Golden-Retrievers_12.png", "golden retriever", "<class>_#"),
        ("a/catalog_3.png", "cat", "catalog_#"),
        ("a/9f86d081884c7d65.png", "cat", "#"),
        ("a/3_17.png", "3", "#_#"),
    ],
)
def test_a_name_keeps_its_source_and_loses_its_number_and_class(path, label, pattern):
    assert name_pattern(path, label) == pattern


def test_cues_are_named_in_any_case_and_an_unknown_one_is_refused():
    assert list(checks_named([" Colour", "FRAME"])) == ["frame", "color"]
    with pytest.raises(UserError, match="no cue 'logo'"):
        checks_named(["logo"])
