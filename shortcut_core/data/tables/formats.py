"""Reads a table of images in whichever format its file has."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.config.data import DataConfig
from shortcut_core.data.paths.split_names import parse_split
from shortcut_core.data.tables import exports, lists
from shortcut_core.data.tables.columns import CURE, header_rules
from shortcut_core.data.tables.image_finder import ImageFinder
from shortcut_core.data.tables.reading import (
    HEADER_SEARCH_ROWS,
    NoHeader,
    Table,
    from_records,
    from_rows,
    read_table,
)
from shortcut_core.data.tables.workbook import read_sheets


def read_image_table(path: Path, config: DataConfig, finder: ImageFinder) -> Table:
    """Reads the table in a file with any of `TABLE_SUFFIXES`."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        return exports.read_json(path)
    if suffix == ".xml":
        return exports.read_xml(path, finder)
    if suffix == ".xlsx":
        return _read_workbook(path, config, finder)
    try:
        return read_table(path, header_rules(config, finder), CURE)
    except NoHeader:
        if table := lists.read_list(path, finder):
            return table
        raise


def _read_workbook(path: Path, config: DataConfig, finder: ImageFinder) -> Table:
    """Reads the sheet that lists images, or joins several if each is named after a split."""
    tables, sheets = {}, read_sheets(path)
    for name, sheet in sheets.items():
        rows = sheet.rows
        start = [cells for _, cells in rows[:HEADER_SEARCH_ROWS]]
        headers = (rule(start) for rule in header_rules(config, finder))
        header = next((found for found in headers if found is not None), None)
        if header is not None:
            # Cells to the right of the header's columns are comments.
            titles = start[header]
            body = ((line, cells[: len(titles)]) for line, cells in rows[header + 1 :])
            tables[name] = from_rows(path, titles, body)
        elif table := lists.without_header(path, rows, finder):
            tables[name] = table
    with_images = {
        name: table
        for name, table in tables.items()
        if any(map(finder.names_images, table.columns.values()))
    }
    for name, sheet in sheets.items():
        cells_at = dict(sheet.rows)
        for line, cell in sheet.unsaved.items():  # One in a row of totals is harmless.
            if not with_images or any(map(finder.matches, filter(None, cells_at.get(line, [])))):
                raise UserError(
                    f"{path} has formulas with no saved value, such as {name}!{cell}. "
                    "Open it in Excel or LibreOffice, and save it again."
                )
    if not tables:
        raise NoHeader(
            f"No sheet of {path} has a header that names its columns of images and labels. {CURE}"
        )
    if len(with_images) > 1:
        return _joined_sheets(path, with_images)
    return next(iter((with_images or tables).values()))


def _joined_sheets(path: Path, tables: Mapping[str, Table]) -> Table:
    records = []
    for name, table in tables.items():
        if (named := parse_split(name)) is None:
            raise UserError(
                f"{path} lists images in the sheets {', '.join(tables)}. "
                "Keep one, or name them train, validation and test."
            )
        for line, *cells in zip(table.lines, *table.columns.values(), strict=True):
            cells_by_key = dict(zip(table.columns, cells, strict=True))
            records.append((line, {"split": named.split} | cells_by_key))
    titles = {key: title for table in tables.values() for key, title in table.titles.items()}
    return dataclasses.replace(from_records(path, records), titles={"split": "split"} | titles)
