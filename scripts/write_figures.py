"""Fills the figures of the README and the manual from the files in results/.

usage: python scripts/write_figures.py

A block lies between the lines `<!-- NAME -->` and `<!-- end -->`. figures/ makes each one.
"""

import re
from pathlib import Path

from figures import (
    audit,
    benchmark,
    copies,
    deployment,
    experts,
    export,
    monitoring,
    papers,
    performance,
    recipes,
    tutorial,
)

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"<!-- ([a-z ]+) -->\n.*?<!-- end -->", re.DOTALL)


def all_blocks() -> dict[str, str]:
    """The text of each block, by name."""
    sources = (
        audit,
        benchmark,
        copies,
        deployment,
        experts,
        export,
        monitoring,
        papers,
        performance,
        recipes,
        tutorial,
    )
    return {name: text for source in sources for name, text in source.blocks().items()}


def filled(page: str, blocks: dict[str, str]) -> str:
    """The page with each of its blocks written anew."""
    return BLOCK.sub(lambda match: f"<!-- {match[1]} -->\n{blocks[match[1]]}\n<!-- end -->", page)


if __name__ == "__main__":
    current = all_blocks()
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8"), current), encoding="utf-8")
