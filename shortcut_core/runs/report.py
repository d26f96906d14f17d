"""The report: one self-contained page, and its opening as text for the terminal."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from shortcut_core.data.dataset import Dataset
from shortcut_core.runs.results import cell
from shortcut_core.settings import Settings

_LISTED = 200


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1

    def text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligns = "<" * self.text_columns + ">" * len(widths)
        return "\n".join(
            "  ".join(f"{c:{a}{w}}" for c, a, w in zip(line, aligns, widths, strict=False)).rstrip()
            for line in lines
        )


@dataclass(frozen=True)
class Picture:
    caption: str
    png_base64: str


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[str | Table | Picture]


@dataclass(frozen=True)
class Report:
    title: str
    finding: str
    sections: Sequence[Section]

    def html(self) -> str:
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        template = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
        page = environment.from_string(template).render(report=self)
        return page.encode(errors="replace").decode()  # File names need not be valid Unicode.

    def summary(self) -> str:
        tables = [block for block in self.sections[0].blocks if isinstance(block, Table)]
        return "\n\n".join([self.finding, *(f"{t.caption}\n{t.text()}" for t in tables[:1])])


def group_section(results: Mapping[str, Any]) -> list[Section]:
    """Accuracy by group, if the data has groups."""
    names = [name for name, metrics in results["models"].items() if "group_accuracy" in metrics]
    if not names:
        return []
    groups = results["models"][names[0]]["group_accuracy"]
    worst_first = sorted(groups, key=groups.get)[:_LISTED]
    rows = [[g, *(cell(results, name, "group_accuracy", g) for name in names)] for g in worst_first]
    caption = "Accuracy (%) for each class and attribute value, worst first"
    return [Section("Groups", [Table(caption, ["group", *names], rows)])]


def provenance(dataset: Dataset, settings: Settings) -> Section:
    """The closing section: what data and settings the figures come from."""
    counts = ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
    shape = "x".join(map(str, dataset.image_shape))
    blocks: list[str | Table | Picture] = [
        f"{dataset.name}: {len(dataset.classes)} classes; images of {shape}; {counts}.",
        *dataset.notes,
    ]
    if dataset.skipped:
        rows = [(item["path"], item["reason"]) for item in dataset.skipped[:_LISTED]]
        caption = f"Skipped files ({len(dataset.skipped):,}; results.json lists all)"
        blocks.append(Table(caption, ["path", "reason"], rows, 2))
    if dataset.duplicates:
        copies = [[" = ".join(group)] for group in dataset.duplicates[:_LISTED]]
        blocks.append(Table("Images that occur in two splits", ["copies"], copies))
    flags = {
        name: ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        for name, value in dataclasses.asdict(settings).items()
        if name in settings.identity()
    }
    blocks.append(" ".join(f"--{name}={value}" for name, value in flags.items() if value))
    return Section("Data and settings", blocks)
