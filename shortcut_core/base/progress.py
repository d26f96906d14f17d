"""Messages and progress bars. They go to standard error: standard output carries results only."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def printable(text: str) -> str:
    """Escapes control characters, so that a label or a file name cannot control the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(message: str) -> None:
    """Writes a line to standard error, above any progress bar."""
    tqdm.write(printable(message), file=sys.stderr)


@contextmanager
def silenced() -> Iterator[None]:
    """Discards what native libraries write to standard error during the block."""
    sys.stderr.flush()
    standard_error = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)


def bar(items: Iterable[T], title: str, total: int | None = None, initial: int = 0) -> "tqdm[T]":
    """Returns a progress bar. It is hidden for quick work, and updates rarely in a log file."""
    interactive = sys.stderr.isatty()
    return tqdm(
        items,
        desc=title,
        total=total,
        initial=initial,
        delay=1 if interactive else 5,
        mininterval=0.2 if interactive else 30,
        maxinterval=60,
        dynamic_ncols=True,
        bar_format="{desc}: {percentage:3.0f}%|{bar:20}| {elapsed}, {remaining} left{postfix}",
    )


class Stopwatch:
    """Adds up the seconds spent on each named activity."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def timed(self, activity: str) -> Iterator[None]:
        """Counts the block's time towards `activity`."""
        start = time.monotonic()
        yield
        self.seconds[activity] += time.monotonic() - start
