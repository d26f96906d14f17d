"""Links images whose file names share a stem, if the images are in fact alike.

`00417_002.png` and `00417_005.png` may be two visits of one subject, while `cat_001.jpg` and
`cat_002.jpg` are unrelated, and the names alone do not show which. So each rule for extracting a
stem is tested: is an image more like the next image with its stem than like the controls, which are
other images of that next image's class?
"""

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise

import numpy as np
from scipy import stats

from shortcut_core.base.randomness import generator
from shortcut_core.data.dataset import Split
from shortcut_core.data.splits.looks import likeness, look

# A stem with more images than this may be a category, such as a breed, a site or a color. It is
# accepted only if it contains a number, covers a small share of the data, and its images are alike
# in layout.
_FEW_IMAGES = 20
_LARGEST_SHARE = 0.2
_FEWEST_STEMS = 5

_TESTED_PAIRS = 100
_CONTROLS = 19
_FEWEST_CONTROLS = 3
_CONTROL_POOL = 60
_MIN_WIN_RATE = 1 / 3  # The share of pairs that must beat every control. Chance is 1 in 20.
_SIGNIFICANCE_LEVEL = 1e-4  # Small, since many stem rules are tested.
_REJECTION_LEVEL = 0.005  # Small, since a missed leak costs more than an image left out.
_EXPORT_WIN_RATE = 0.5  # The win rate that is assumed for copies named by an export tool.
_MAX_EXPECTED_WIN_RATE = 0.9

_EXPORTED = re.compile(r"(.+?)[._](?:jpe?g|png|bmp|tiff?|webp)[._].+")
_WORD = re.compile(r"[^\W_]+")

Pair = tuple[int, int]


@dataclass(frozen=True)
class _Tally:
    """How many tested pairs were more alike than all their controls, and the chance rate."""

    wins: int
    pairs: int
    chance: float

    @property
    def share(self) -> float:
        return self.wins / max(1, self.pairs)

    @property
    def is_convincing(self) -> bool:
        by_chance = stats.binom.sf(self.wins - 1, self.pairs, self.chance)
        return self.share >= _MIN_WIN_RATE and by_chance < _SIGNIFICANCE_LEVEL

    def fits(self, expected: float) -> bool:
        """Returns whether the wins are consistent with a true win rate of `expected`."""
        as_few = stats.binom.cdf(self.wins, self.pairs, min(expected, _MAX_EXPECTED_WIN_RATE))
        return self.share >= _MIN_WIN_RATE or as_few > _REJECTION_LEVEL


class Stems:
    """Finds pairs of images that belong together according to their file names."""

    def __init__(self, images: Split, origins: np.ndarray) -> None:
        """`origins` has, for each image, the index of the user's split that it is in."""
        self._images = images
        self._paths = [] if images.names is None else list(images.names)
        self._names = [os.path.splitext(os.path.basename(p))[0].casefold() for p in self._paths]
        cells: dict[Pair, Pair] = {}  # One tuple for all the images of a class in a split.
        pairs = zip(images.labels.tolist(), origins.tolist(), strict=True)
        self._cells = [cells.setdefault(pair, pair) for pair in pairs]
        self._pools: dict[Pair, list[int]] = defaultdict(list)
        for index in generator("controls").permutation(len(images)).tolist():
            if len(self._pools[self._cells[index]]) < _CONTROL_POOL:
                self._pools[self._cells[index]].append(index)
        self._look = cache(lambda index: look(images.images[np.array([index])][0]))

    def exported(self) -> list[Pair]:
        """Returns pairs of copies that are named after one file, like `shot7_jpg.rf.HASH.jpg`."""
        marked = [_EXPORTED.fullmatch(name) for name in self._names]
        sources = {match[1] for match in marked if match}
        stems = [m[1] if m else name for m, name in zip(marked, self._names, strict=True)]
        groups = [members for stem, members in self._groups(stems).items() if stem in sources]
        return self._confirmed_pairs(groups, stems, by_color=True, expected=_EXPORT_WIN_RATE)

    def shared(self) -> Iterator[list[Pair]]:
        """Yields, for each stem rule that the images confirm, pairs of one subject or clip."""
        tested = set()
        for stems in self._stems_by_rule():
            for groups, small in self._groups_by_pattern(stems):
                if (key := tuple(map(tuple, groups))) not in tested:
                    tested.add(key)
                    if pairs := self._confirmed_pairs(groups, stems, by_color=small):
                        yield pairs

    def _stems_by_rule(self) -> Iterator[list[str]]:
        for read in _STEM_RULES:
            yield [read(name) for name in self._names]
        yield [sys.intern(os.path.basename(os.path.dirname(path))) for path in self._paths]

    def _groups(self, stems: list[str]) -> dict[str, list[int]]:
        """Returns the images of each stem that occurs more than once, sorted by file name."""
        counts, groups = Counter(stems), defaultdict(list)
        shared = [index for index, stem in enumerate(stems) if stem and counts[stem] > 1]
        for index in sorted(shared, key=self._names.__getitem__):
            groups[stems[index]].append(index)
        return groups

    def _groups_by_pattern(self, stems: list[str]) -> Iterator[tuple[list[list[int]], bool]]:
        """Yields the groups of each stem pattern, such as `clip#`, and whether they are small."""
        groups = self._groups(stems)
        forms = {stem: re.sub(r"\d+", "#", stem) for stem in groups}
        counts = Counter(forms.values())
        by_form = defaultdict(list)
        for stem, members in groups.items():
            may_be_large = "#" in forms[stem] and len(members) <= _LARGEST_SHARE * len(stems)
            if len(members) <= _FEW_IMAGES or may_be_large:
                by_form[forms[stem] if counts[forms[stem]] >= _FEWEST_STEMS else ""].append(members)
        for alike in by_form.values():
            if len(alike) >= _FEWEST_STEMS:
                yield alike, bool(np.median([len(members) for members in alike]) <= _FEW_IMAGES)

    def _confirmed_pairs(
        self, groups: list[list[int]], stems: list[str], by_color: bool, expected: float = 0.0
    ) -> list[Pair]:
        """Returns pairs that link each group's images, if the images confirm the links.

        Numbering may restart in each class or split, so pairs that cross a class or a split are
        tested, and kept or dropped, separately from the others.
        """
        kinds = defaultdict(list)
        for members in groups:
            for one, other in self._links(members):
                crosses = tuple(np.not_equal(self._cells[one], self._cells[other]).tolist())
                kinds[crosses].append((one, other))
        tallies = {kind: self._tally(pairs, stems, by_color) for kind, pairs in kinds.items()}
        expected = max([expected, *(t.share for t in tallies.values() if t.is_convincing)])
        if not expected:
            return []
        return [pair for kind in kinds if tallies[kind].fits(expected) for pair in kinds[kind]]

    def _links(self, members: list[int]) -> Iterator[Pair]:
        """Links a group within each class and split, then across splits, then across classes."""
        by_class: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index in members:
            label, origin = self._cells[index]
            by_class[label][origin].append(index)
        firsts = []
        for by_split in by_class.values():
            runs = [by_split[origin] for origin in sorted(by_split)]
            for run in runs:
                yield from pairwise(run)
            yield from ((runs[0][0], run[0]) for run in runs[1:])
            firsts.append(runs[0][0])
        yield from pairwise(firsts)

    def _tally(self, pairs: list[Pair], stems: list[str], by_color: bool) -> _Tally:
        wins, chances = np.zeros(2, int), []
        for row in generator("pairs").permutation(len(pairs))[:_TESTED_PAIRS]:
            one, other = pairs[row]
            pool = self._pools[self._cells[other]]
            controls = [index for index in pool if stems[index] != stems[one]][:_CONTROLS]
            if len(controls) >= _FEWEST_CONTROLS:
                alike = likeness(self._look(one), [self._look(i) for i in (other, *controls)])
                wins += alike[0] > alike[1:].max(0)
                chances.append(1 / (len(controls) + 1))
        best = wins.max() if by_color else wins[0]
        return _Tally(int(best), len(chances), float(np.mean(chances or [1])))


def _up_to_number(count: int, name: str) -> str:
    """Cuts the name after its `count`th word with a digit: `clip3_0001` gives `clip3`."""
    ends = [word.end() for word in _WORD.finditer(name) if re.search(r"\d", word[0])]
    return name[: ends[count - 1]] if len(ends) >= count else ""


def _without_last_word(name: str) -> str:
    """`ann_lee_0002` gives `ann_lee`."""
    words = list(_WORD.finditer(name))
    return name[: words[-2].end()] if len(words) > 1 else name


def _without_counter(name: str) -> str:
    """`p12v3` and `p12b` both give `p12`."""
    match = re.fullmatch(r"(.*\d)[a-z]+\d*", name)
    return match[1] if match else name


def _last_word(name: str) -> str:
    """`flipped_shot7` gives `shot7`."""
    return "".join(_WORD.findall(name)[-1:])


_STEM_RULES: tuple[Callable[[str], str], ...] = (
    *(partial(_up_to_number, count) for count in (1, 2, 3)),
    _without_last_word,
    _without_counter,
    _last_word,
)
