"""The report: one self-contained page, and its opening as text for the terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2


@dataclass(frozen=True)
class Table:
    """Rows of text. The first `text_columns` are aligned left, and the figures after them right."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1

    def text(self) -> str:
        """For the terminal."""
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


Block = str | Table | Picture | Sheet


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
        template = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
        page = environment.from_string(template).render(report=self)
        return page.encode(errors="replace").decode()  # File names need not be valid Unicode.

    def summary(self) -> str:
        """The finding and the first table, for the terminal."""
        tables = [block for block in self.sections[0].blocks if isinstance(block, Table)]
        return "\n\n".join([self.finding, *(f"{t.caption}\n{t.text()}" for t in tables[:1])])
