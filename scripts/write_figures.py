"""Fills the figures of the README and the manual from the files in results/.

usage: python scripts/write_figures.py

A block lies between the lines `<!-- NAME -->` and `<!-- end -->`. figures/ makes each one.
"""

import importlib
import pkgutil
import re
from pathlib import Path

import figures

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"<!-- ([a-z ]+) -->\n.*?<!-- end -->", re.DOTALL)


def all_blocks() -> dict[str, str]:
    """The text of each block, by name."""
    modules = pkgutil.iter_modules(figures.__path__, "figures.")
    sources = [importlib.import_module(one.name) for one in modules if one.name != "figures.tables"]
    return {name: text for source in sources for name, text in source.blocks().items()}


def filled(page: str, blocks: dict[str, str]) -> str:
    """The page with each of its blocks written anew."""
    return BLOCK.sub(lambda match: f"<!-- {match[1]} -->\n{blocks[match[1]]}\n<!-- end -->", page)


if __name__ == "__main__":
    current = all_blocks()
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8"), current), encoding="utf-8")
