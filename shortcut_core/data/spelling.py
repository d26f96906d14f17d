"""Matches labels and column names that are spelled in more than one way."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import SequenceMatcher

# Unicode calls these forms compatible with the plain character, but x² does not mean x2.
_MEANINGFUL_FORMS = ("<super>", "<sub>", "<font>", "<circle>", "<fraction>")
_RARE = 0.1  # A class under this share of the size of a similarly named one may be a typo.
_SIMILAR = 0.65
_TWINS_SHOWN = 10
_NO_LABEL = re.compile(r"no_?labels?|(un|not_?)(labell?ed|annotated)")
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]{0,14}))(?:[.,]0+)?")
_EXPONENT = re.compile(r"-?[0-9](\.[0-9]+)?E[+-][0-9]{2}")
# A hyphen before a number or after a name is a sign, and 1_2 is not 12.
_SPACING = re.compile(r"[\s_]+|(?<=\w)-(?=\w)")
_SPACING_IN_NUMBER = re.compile(r"(?<=\d)[\s_-]+(?=\d)")

NO_LABEL = "no label"  # The reason for skipping an image that has none.


def column_key(name: str) -> str:
    """Normalises a column name: lower case, with underscores for spaces and hyphens."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def plain_form(text: str) -> str:
    """Normalises equivalent Unicode, such as the two encodings of é, and full-width letters."""
    if text.isascii():
        return text
    characters = (
        c
        if unicodedata.decomposition(c).startswith(_MEANINGFUL_FORMS)
        else unicodedata.normalize("NFKC", c)
        for c in text
    )
    return unicodedata.normalize("NFC", "".join(characters))


def means_no_label(name: str) -> bool:
    """Returns whether a name, such as _unlabeled, is a labelling tool's word for "no label"."""
    return _NO_LABEL.fullmatch(column_key(name).strip("_")) is not None


def whole_number(text: str) -> int | None:
    """Parses 1, 1.0 and 1.00E+00 as the integer 1. Returns None for other text, such as 01."""
    text = plain_form(text)
    if _EXPONENT.fullmatch(text):
        text = repr(float(text))
    match = _WHOLE_NUMBER.fullmatch(text)
    return int(match[1]) if match else None


def loose_form(label: str) -> str:
    """Normalises a label for comparison, ignoring letter case, spacing and number format."""
    text = _without_spacing(_plain_label(label)).casefold()
    return (text.lstrip("0") or "0") if text.isdecimal() else text


def one_spelling(labels: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Maps each label to its class's name. `labels` has the labels of each split.

    Labels that are the same text in Unicode, or the same number, are always one class. Labels that
    differ in spacing or letter case are one class unless some split has both, as a dataset of
    letters has A and a. A label with only one spelling is kept as typed.
    """
    splits = {split: set(found) for split, found in labels.items()}
    composed = {label: unicodedata.normalize("NFC", label) for s in splits.values() for label in s}
    spellings = Counter(map(_plain_label, set(composed.values())))
    names = {}
    for label, name in composed.items():
        is_respelled = spellings[_plain_label(name)] > 1 or _EXPONENT.fullmatch(name)
        names[label] = _plain_label(name) if is_respelled else name
    for form in (_without_spacing, loose_form):
        named = {split: {names[label] for label in found} for split, found in splits.items()}
        merged = _merged_across_splits(named, form)
        names = {label: merged.get(name, name) for label, name in names.items()}
    return names


def _plain_label(label: str) -> str:
    number = whole_number(label)
    return plain_form(label) if number is None else str(number)


def _without_spacing(label: str) -> str:
    return _SPACING.sub("", _SPACING_IN_NUMBER.sub("/", label)) or label


def _merged_across_splits(
    splits: Mapping[str, set[str]], form: Callable[[str], str]
) -> dict[str, str]:
    """Maps names with the same `form` to the training spelling, unless two share a split."""
    uses = defaultdict(list)
    for split in sorted(splits, key=lambda split: (split != "train", split)):
        for name in splits[split]:
            uses[form(name)].append((split, name))
    return {
        name: found[0][1]
        for found in uses.values()
        if len({split for split, _ in found}) == len(found)
        for _, name in found
    }


def near_twins(classes: Sequence[str], counts: Sequence[int]) -> list[str]:
    """Returns a warning for each pair of classes that may be one. `counts` has their sizes."""
    by_skeleton = defaultdict(list)
    for name in classes:
        by_skeleton[_skeleton(name) or name].append(name)
    pairs = [(first, other) for first, *others in by_skeleton.values() for other in others]
    pairs += [
        pair for pair in _likely_typos(classes, counts) if _skeleton(pair[0]) != _skeleton(pair[1])
    ]
    notes = [
        f"The labels {first!r} and {second!r} {_difference(first, second)}, and count as two "
        "classes. If they are one class, spell them the same."
        for first, second in pairs
    ]
    if len(notes) > _TWINS_SHOWN:
        notes[_TWINS_SHOWN:] = [f"{len(notes) - _TWINS_SHOWN} more pairs of labels look alike."]
    return notes


def _skeleton(name: str) -> str:
    """Strips a name's case, accents, spaces, punctuation and plural s, and normalises numbers."""
    if re.fullmatch(r"[+-]?[0-9]{1,15}(\.[0-9]*)?", name):
        return repr(float(name))
    letters = unicodedata.normalize("NFKD", name.casefold())
    # Signs are kept, as in A+ and A-. So are accents outside Latin script, which often make another
    # letter.
    letters = re.sub(r"(?<=[a-z])[\u0300-\u036f]+|[\s_]|-(?=\w)", "", letters)
    ignored = ("Po", "Ps", "Pe", "Pi", "Pf", "Cf", "Cc")
    kept = "".join(c for c in letters if unicodedata.category(c) not in ignored)
    return kept.removesuffix("s") if len(kept) > 3 else kept


def _likely_typos(classes: Sequence[str], counts: Sequence[int]) -> list[tuple[str, str]]:
    """Returns pairs of a common class and a rare one whose names differ by one letter."""
    words = [(name, count) for name, count in zip(classes, counts, strict=True) if name.isalpha()]
    return [
        (common, rare)
        for rare, few in words
        for common, many in words
        if few <= _RARE * many and few < many and _one_letter_apart(common, rare)
    ]


def _one_letter_apart(first: str, second: str) -> bool:
    if abs(len(first) - len(second)) > 1:
        return False
    matcher = SequenceMatcher(None, first.casefold(), second.casefold())
    matched = sum(block.size for block in matcher.get_matching_blocks())
    return matched >= max(len(first), len(second)) - 1 and matcher.ratio() >= _SIMILAR


def _difference(first: str, second: str) -> str:
    return "differ only in letter case" if first.casefold() == second.casefold() else "look alike"
