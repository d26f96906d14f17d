"""Excel workbooks."""

import datetime
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shortcut_core.base.errors import UserError, first_line
from shortcut_core.data.tables.reading import Row

MAX_UNPACKED_MB = 500


def read_sheets(path: Path) -> dict[str, list[Row]]:
    """The rows of each visible sheet, as text. A formula gives the value that was last saved."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as packed:
            size = sum(member.file_size for member in packed.infolist())
        if size > MAX_UNPACKED_MB * 1e6:
            raise ValueError(f"it unpacks to over {MAX_UNPACKED_MB} MB, which is the limit")
        # openpyxl warns of styles and extensions that it drops.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return {s.title: _rows(s) for s in book.worksheets if s.sheet_state == "visible"}
    except Exception as error:  # zipfile, the XML parser and openpyxl each have their own errors.
        raise UserError(
            f'{path} cannot be read as a workbook: {first_line(error)}. Save it as "CSV UTF-8".'
        ) from None


def _rows(sheet: Any) -> list[Row]:
    sheet.reset_dimensions()  # Some programs state them wrongly.
    rows = enumerate(sheet.iter_rows(values_only=True), 1)
    return [(line, cells) for line, values in rows if any(cells := _texts(values))]


def _texts(values: Sequence[object]) -> list[str]:
    texts = []
    for value in values:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        elif isinstance(value, datetime.datetime) and value.time() == datetime.time():
            value = value.date()
        texts.append("" if value is None else str(value).strip())
    return texts
