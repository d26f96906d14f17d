"""Helpers that word the sentences of reports."""

from collections.abc import Sequence

ORDINALS = (
    *("first", "second", "third", "fourth", "fifth", "sixth"),
    *("seventh", "eighth", "ninth", "tenth", "eleventh", "twelfth"),
)
_LISTED = 6


def percent(share: float) -> str:
    """A share in whole percent, never rounded to 100% or to 0%."""
    if 0 < share < 0.005:
        return "under 1%"
    if 0.995 <= share < 1:
        return "over 99%"
    return f"{share:.0%}"


def shown(phrase: str) -> str:
    """Completes "The dog is shown ...", for "a cartoon" and "on snow" alike."""
    return f"as {phrase}" if phrase.split()[0].lower() in ("a", "an", "the") else phrase


def listed(items: Sequence[str]) -> str:
    """Joins items as in "a, b and c". A long list ends in a count."""
    if len(items) > _LISTED:
        items = [*items[: _LISTED - 1], f"{len(items) - _LISTED + 1:,} more"]
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"
