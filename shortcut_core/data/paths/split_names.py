"""Recognises a split in the name of a folder or file, such as seg_train or TestImages."""

import re
from dataclasses import dataclass

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_MORE_NAMES = {"validate": "validation", "eval": "validation", "evaluation": "validation"}
_FILLERS = ("set", "sets", "data", "dataset", "split", "image", "images", "img", "imgs", "files")
_RUN_TOGETHER = re.compile(f"({'|'.join(SPLIT_NAMES)})({'|'.join(_FILLERS)}|labels)")


@dataclass(frozen=True)
class SplitName:
    """The split that a name mentions, and the name's other words, such as `seg` in seg_train."""

    split: str
    rest: tuple[str, ...]


def words(name: str) -> list[str]:
    """Returns the words in a name, in lower case. camelCase is split into words."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def parse_split(name: str) -> SplitName | None:
    """Returns the split that `name` mentions, if it mentions exactly one."""
    known = SPLIT_NAMES | _MORE_NAMES
    parts: list[str] = []
    for word in words(name):
        match = _RUN_TOGETHER.fullmatch(word)
        parts += match.groups() if match else [word]
    splits = {known[word] for word in parts if word in known}
    if len(splits) != 1:
        return None
    return SplitName(splits.pop(), tuple(w for w in parts if w not in known and w not in _FILLERS))


def split_in_path(parts: tuple[str, ...] | list[str]) -> str | None:
    """Returns the split that is mentioned by the outermost of some nested folder names."""
    return next((found.split for part in parts if (found := parse_split(part))), None)


def without_split(name: str) -> str:
    """Removes the split from a name such as train_cat, Cat (test) or trainA."""
    any_split = "|".join(sorted(SPLIT_NAMES, key=len, reverse=True))
    return re.sub(f"^({any_split})|({any_split})\\)?$", "", name, count=1, flags=re.I).strip(
        " _-.("
    )
