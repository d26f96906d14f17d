"""The tutorial's blocks: what each of its commands printed, from scripts/run_tutorial.py."""

import textwrap

from figures.tables import results

_NAMES = ("audit", "fix", "export", "test", "drift")
_WIDTH = 110


def _wrapped(line: str) -> str:
    """Wraps a long sentence. A table's row, whose columns are two spaces apart, stays whole."""
    return line if "  " in line else textwrap.fill(line, _WIDTH)


def blocks() -> dict[str, str]:
    """By name."""
    outputs = [command["output"] for command in results("tutorial-solar")["commands"]]
    return {
        f"tutorial {name}": "\n".join(["```text", *map(_wrapped, output.splitlines()), "```"])
        for name, output in zip(_NAMES, outputs, strict=True)
    }
