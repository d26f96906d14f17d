"""Labels and column names that are spelled in more than one way."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

# Unicode calls these forms compatible with the plain character, but x² does not mean x2.
_MEANINGFUL_FORMS = ("<super>", "<sub>", "<font>", "<circle>", "<fraction>")
_RARE = 0.1  # A class under this share of a similarly named one may be a slip of the keyboard.
_SIMILAR = 0.65
_TWINS_SHOWN = 10


def column_key(name: str) -> str:
    """Column names match whatever their letter case, and with spaces or hyphens for underscores."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def plain_form(text: str) -> str:
    """One spelling for all that Unicode counts as the same text: café, and full-width letters."""
    characters = (
        c
        if unicodedata.decomposition(c).startswith(_MEANINGFUL_FORMS)
        else unicodedata.normalize("NFKC", c)
        for c in text
    )
    return unicodedata.normalize("NFC", "".join(characters))


def one_spelling(labels: Iterable[str]) -> dict[str, str]:
    """Maps each label to its class's name. A label with no rival keeps its width, as typed."""
    composed = {label: unicodedata.normalize("NFC", label) for label in set(labels)}
    rivals = Counter(plain_form(name) for name in set(composed.values()))
    return {
        label: plain_form(name) if rivals[plain_form(name)] > 1 else name
        for label, name in composed.items()
    }


def near_twins(classes: Sequence[str], counts: Sequence[int]) -> list[str]:
    """A warning for each pair of classes that may be one. `counts` is each class's size."""
    by_skeleton = defaultdict(list)
    for name in classes:
        by_skeleton[_skeleton(name) or name].append(name)
    pairs = [(first, other) for first, *others in by_skeleton.values() for other in others]
    pairs += [pair for pair in _slips(classes, counts) if _skeleton(pair[0]) != _skeleton(pair[1])]
    notes = [
        f"The labels {first!r} and {second!r} {_difference(first, second)}, and count as two "
        "classes. Spell them alike if they are one."
        for first, second in pairs
    ]
    if len(notes) > _TWINS_SHOWN:
        notes[_TWINS_SHOWN:] = [f"{len(notes) - _TWINS_SHOWN} more pairs of labels look alike."]
    return notes


def _skeleton(name: str) -> str:
    """A name without case, accents, spaces, punctuation or a plural s; a number by its value."""
    if re.fullmatch(r"[+-]?[0-9]{1,15}(\.[0-9]*)?", name):
        return repr(float(name))
    letters = unicodedata.normalize("NFKD", name.casefold())
    # Signs tell A+ from A-, and outside Latin script a mark often makes another letter.
    letters = re.sub(r"(?<=[a-z])[\u0300-\u036f]+|[\s_]|-(?=\w)", "", letters)
    ignored = ("Po", "Ps", "Pe", "Pi", "Pf", "Cf", "Cc")
    kept = "".join(c for c in letters if unicodedata.category(c) not in ignored)
    return kept.removesuffix("s") if len(kept) > 3 else kept


def _slips(classes: Sequence[str], counts: Sequence[int]) -> list[tuple[str, str]]:
    """Pairs of a common class and a rare one whose name is one letter away, in any alphabet."""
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
