"""The report: one self-contained page, and its opening as text for the terminal."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from shortcut_core.report.cells import as_text


@dataclass(frozen=True)
class Table:
    """Rows of text. The first `text_columns` are aligned left, and the figures after them right."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1

    def text(self) -> str:
        """The table as aligned text, for the terminal."""
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligns = "<" * self.text_columns + ">" * len(widths)
        return "\n".join(
            "  ".join(f"{c:{a}{w}}" for c, a, w in zip(line, aligns, widths, strict=False)).rstrip()
            for line in lines
        )


@dataclass(frozen=True)
class Picture:
    """One image, whose `source` is a data URL."""

    caption: str
    source: str


@dataclass(frozen=True)
class Sheet:
    """Named rows of images, each a data URL, with a title above each column."""

    caption: str
    sources: Mapping[str, Sequence[str]]
    titles: Sequence[str] = ()


@dataclass(frozen=True)
class Cell:
    """A few images, each a data URL, above some lines of text."""

    images: Sequence[str]
    lines: Sequence[str]
    is_marked: bool = False


@dataclass(frozen=True)
class Grid:
    """Named rows of cells, with a title above each column."""

    caption: str
    titles: Sequence[str]
    cells: Mapping[str, Sequence[Cell]]


@dataclass(frozen=True)
class Command:
    """A command for the reader to copy, after a sentence that says `when` to run it."""

    when: str
    command: str


@dataclass(frozen=True)
class Labeller:
    """Images that the reader labels by clicking, and then saves as a manifest.

    Attributes:
      file: The name under which it is saved.
      classes: The labels to choose from.
      unlabelled: A data URL for each image, by its path.
      labelled: The labels of earlier images, by their paths. They are saved too.
    """

    file: str
    classes: Sequence[str]
    unlabelled: Mapping[str, str]
    labelled: Mapping[str, str]


Block = str | Table | Picture | Sheet | Grid | Command | Labeller


@dataclass(frozen=True)
class Section:
    """Blocks under a heading."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Report:
    """A page that opens with its finding."""

    title: str
    finding: str
    sections: Sequence[Section]

    def html(self) -> str:
        """The whole page. All text in it is escaped."""
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["as_text"] = as_text
        template, script = (
            Path(__file__).with_name(name).read_text(encoding="utf-8")
            for name in ("report.html.jinja", "labeller.js")
        )
        has_script = any(isinstance(b, Labeller) for s in self.sections for b in s.blocks)
        page = environment.from_string(template).render(
            report=self,
            script=script if has_script else None,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
        return page.encode(errors="replace").decode()  # File names need not be valid Unicode.

    def summary(self) -> str:
        """The finding and the first table, for the terminal."""
        tables = [block for block in self.sections[0].blocks if isinstance(block, Table)]
        return "\n\n".join([self.finding, *(f"{t.caption}\n{t.text()}" for t in tables[:1])])
