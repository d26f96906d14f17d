"""Estimates a command's remaining time, when most of its work is encoding images."""

import time
from dataclasses import dataclass

from shortcut_core.base.progress import say

_SHORTEST = 60.0  # Seconds. Nothing is printed if less time than this is left.
_FEWEST_TIMED = 60  # Images.
_PAUSE = 60.0  # The least time between two messages.
_PAUSE_SHARE = 0.1  # Or this share of the elapsed time, so that long runs do not flood the log.


def in_words(seconds: float) -> str:
    """Formats a duration, such as "12 min" or "3 h"."""
    minutes = seconds / 60
    return f"{max(1, minutes):.0f} min" if minutes < 120 else f"{minutes / 60:,.0f} h"


@dataclass
class _Encoding:
    originals: int = 0
    derived: int = 0
    done: int = 0
    timed: int = 0
    seconds: float = 0.0

    @property
    def seconds_left(self) -> float:
        left = max(0, self.originals + self.derived - self.done)
        return left * self.seconds / max(1, self.timed)


class Forecast:
    """Adds up each encoder's remaining images, at its measured rate, and the other steps' times."""

    def __init__(self) -> None:
        self._encodings: dict[str, _Encoding] = {}
        self._steps: dict[str, float] = {}
        self._started = time.monotonic()
        self._next_message = self._started + _PAUSE  # By then every step has been announced.

    def expect_images(self, encoder: str, originals: int, derived: int) -> None:
        """Announces that an encoder will encode `originals` images and `derived` edits of them.

        The steps of a command share the original images, so only the largest count of those is
        kept. The counts of edits add up.
        """
        encoding = self._encodings.setdefault(encoder, _Encoding())
        encoding.originals = max(encoding.originals, originals)
        encoding.derived += derived

    def expect_step(self, name: str, seconds: float) -> None:
        """Announces other work that will take about `seconds`. Give 0 once it is done."""
        self._steps[name] = seconds

    @property
    def seconds_left(self) -> float:
        """The estimated time for all the announced work that is not yet done."""
        return sum(one.seconds_left for one in self._encodings.values()) + sum(self._steps.values())

    def encoded(self, encoder: str, count: int, seconds: float | None) -> None:
        """Records `count` images as encoded, and occasionally prints the remaining time.

        `seconds` is None if their time says nothing about the rate, as in a network's first call.
        Nothing is printed until the encoder with the most work left has been timed well.
        """
        if not (encoding := self._encodings.get(encoder)):
            return
        now = time.monotonic()
        encoding.done += count
        if seconds is not None:
            encoding.timed += count
            encoding.seconds += seconds
        slowest = max(self._encodings.values(), key=lambda one: one.seconds_left)
        is_due = now >= self._next_message and slowest.timed >= _FEWEST_TIMED
        if is_due and self.seconds_left >= _SHORTEST:
            say(f"The whole command has about {in_words(self.seconds_left)} left.")
            self._next_message = now + max(_PAUSE, _PAUSE_SHARE * (now - self._started))
