"""Reads the labels in cells that may be empty or hold several tags."""

import json
import re
from collections.abc import Collection, Sequence

from shortcut_core.data.spelling import means_no_label, whole_number

_FORMULA_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
NOT_A_NUMBER = {"nan", "na", "n/a", "none", "null", "inf", "infinity", "-", "?"}
_LIST_KEYS = ("choices", "label", "labels")
_LIST_SEPARATORS = "|;,"
_NAME_SEPARATORS = " +/&"  # These are also common inside the name of one class.


def tags_in(value: object) -> list[str]:
    """Returns the distinct labels in a JSON string, list, or object such as a labelled box."""
    if isinstance(value, dict) and isinstance(value.get("taxonomy"), list):
        value = [" > ".join(tags_in(branch)) for branch in value["taxonomy"]]
    elif isinstance(value, dict):
        value = [inner for key, inner in value.items() if key.endswith(_LIST_KEYS)]
    if isinstance(value, list):
        return list(dict.fromkeys(tag for inner in value for tag in tags_in(inner)))
    return [] if value is None or not str(value).strip() else [str(value).strip()]


def read_cells(cells: Sequence[str]) -> list[list[str]]:
    """Returns the labels in each cell of a column. A list may be in JSON or Python syntax."""
    meaning = {cell: _read_cell(cell) for cell in set(cells)}
    words = {cell for cell in meaning if meaning[cell] and whole_number(cell) is None}
    numbers = sum(whole_number(cell) is not None for cell in meaning)
    if numbers > 1 and all(word.casefold() in NOT_A_NUMBER for word in words):
        meaning |= {word: [] for word in words}
    if not any(tag.casefold() in ("label", "with_label") for tag in words):
        meaning = {c: [t for t in tags if not means_no_label(t)] for c, tags in meaning.items()}
    return [meaning[cell] for cell in cells]


def joined_tags(labels: Collection[str]) -> dict[str, list[str]]:
    """Splits labels that join several tags, as `rust spot` does if `rust` and `spot` are labels."""
    found: dict[str, list[str]] = {}
    for separator in _NAME_SEPARATORS + _LIST_SEPARATORS:
        split = {
            label: [p.strip() for p in label.split(separator) if p.strip()] for label in labels
        }
        joined = {label: parts for label, parts in split.items() if len(parts) > 1}
        occur_alone = any if separator in _LIST_SEPARATORS else all
        of_tags = sum(occur_alone(part in labels for part in parts) for parts in joined.values())
        if _are_combinations(list(joined.values())):
            found |= joined
        elif 2 * of_tags >= len(joined):
            found |= {k: parts for k, parts in joined.items() if any(p in labels for p in parts)}
    return found


def _are_combinations(lists: Sequence[list[str]]) -> bool:
    """Returns whether the lists are combinations of a few tags, most extending another list."""
    sets = set(map(frozenset, lists))
    tags = {tag for tags in sets for tag in tags}
    longer = sum(any(found - {tag} in sets for tag in found) for found in sets)
    return len(sets) > len(tags) and 2 * longer > len(sets)


def _read_cell(cell: str) -> list[str]:
    if not cell or _FORMULA_ERROR.fullmatch(cell):
        return []
    if cell.startswith(("[", "{")):
        try:
            return tags_in(json.loads(cell if '"' in cell else cell.replace("'", '"')))
        except (RecursionError, ValueError):
            pass
    return [cell]
