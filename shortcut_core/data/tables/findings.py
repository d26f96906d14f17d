"""Reads tables like CheXpert's, with a column per finding: 1 present, 0 absent, -1 uncertain."""

from collections import Counter
from collections.abc import Iterable, Sequence

from shortcut_core.data.spelling import whole_number
from shortcut_core.data.tables.reading import Table

UNCERTAIN = "-1"
_MARKS = {"1", "0", UNCERTAIN, ""}
_MOSTLY = 0.9  # Leaves room for a row of totals.


def finding_columns(table: Table, keys: Iterable[str]) -> list[str]:
    """Returns the columns among `keys` that hold 1, 0 and -1, if there are several."""
    found = []
    for key in keys:
        counts = _mark_counts(table, key)
        filled = len(table.lines) - counts[""]
        if filled and counts["1"] + counts["0"] + counts[UNCERTAIN] >= _MOSTLY * filled:
            found.append(key)
    return found if len(found) > 1 else []


def has_uncertain(table: Table, findings: Sequence[str]) -> bool:
    """Returns whether -1 means uncertain. If there is no 0, as in CelebA, it means absent."""
    marks = [set(_mark_counts(table, key)) for key in findings]
    ternary = [found for found in marks if UNCERTAIN in found and found & {"0", ""}]
    # One column of -1, 0 and 1, with every cell filled, is a scale of three classes.
    is_convention = len(ternary) > 1 or any("" in found for found in ternary)
    return is_convention and any("0" in found for found in marks)


def read_finding(table: Table, key: str, findings: Sequence[str]) -> list[str | None]:
    """Returns each row's class for one finding: None if uncertain, and "" if not stated."""
    marks = {cell: _mark(cell) for cell in set(table.columns[key])}
    meaning: dict[str, str | None] = {cell: cell for cell in marks}
    is_uncertain = has_uncertain(table, findings)
    # If a column has no other value for "absent", an empty cell means absent.
    absent = {"0"} if is_uncertain else {"0", UNCERTAIN}
    blank_is_absent = "" in marks and absent.isdisjoint(marks.values())
    if blank_is_absent or (is_uncertain and UNCERTAIN in marks.values()):
        meaning = {cell: None if mark == UNCERTAIN else mark for cell, mark in marks.items()}
        meaning[""] = "0" if blank_is_absent else ""
    return [meaning[cell] for cell in table.columns[key]]


def _mark(cell: str) -> str:
    number = str(whole_number(cell))
    return number if number in _MARKS else cell


def _mark_counts(table: Table, key: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for cell, count in Counter(table.columns[key]).items():
        counts[_mark(cell)] += count
    return counts
