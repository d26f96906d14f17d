"""Distinguishes an annotator's answers from the fields that were imported with the images."""

from collections.abc import Sequence

from shortcut_core.data.spelling import loose_form
from shortcut_core.data.tables.reading import Table
from shortcut_core.data.tables.tags import read_cells

# What Label Studio adds to every export.
_BOOKKEEPING = (
    *("id", "annotation_id", "annotator", "agreement", "lead_time", "created_at", "updated_at"),
)


def is_annotated(table: Table) -> bool:
    """Returns whether a labelling tool exported the table, with answers and imported fields."""
    return bool(table.answers) or "annotation_id" in table.columns


def possible_answers(table: Table, free: Sequence[str]) -> list[str]:
    """Returns the columns that may be answers. Label Studio's CSV and JSON-MIN mark none."""
    if table.answers:
        return [key for key in table.answers if key in free]
    filled = [key for key in free if key not in _BOOKKEEPING and any(table.columns[key])]
    return [key for key in filled if len(set(table.columns[key])) > 1] or filled


def other_versions(table: Table, label: str, free: Sequence[str]) -> list[str]:
    """Returns other columns with the classes of `label`, such as imported labels or predictions."""

    def tags(key: str) -> set[str]:
        cells = read_cells(list(set(table.columns[key])))
        return {loose_form(tag) for found in cells for tag in found}

    classes = tags(label)
    others = {key: tags(key) for key in free if key != label and key not in _BOOKKEEPING}
    return [key for key, own in others.items() if 2 * len(own & classes) > len(own)]
