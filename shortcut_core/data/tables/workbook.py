"""Excel workbooks."""

import datetime
import warnings
import zipfile
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from shortcut_core.base.errors import UserError, first_line
from shortcut_core.data.tables.reading import Row

MAX_UNPACKED_MB = 500


@dataclass(frozen=True)
class Sheet:
    """A sheet's rows, as text. A formula gives the value that was last saved."""

    rows: list[Row]
    unsaved: dict[int, str]  # By row, a cell such as B2 whose formula has no saved value.


def read_sheets(path: Path) -> dict[str, Sheet]:
    """Reads the visible sheets. A merged cell's value is repeated in each of its rows."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as packed:
            if sum(member.file_size for member in packed.infolist()) > MAX_UNPACKED_MB * 1e6:
                raise ValueError(f"it unpacks to over {MAX_UNPACKED_MB} MB, which is the limit")
            # Programs that cannot calculate set this, and save 0 or nothing for each formula.
            uncalculated = b'fullCalcOnLoad="1"' in packed.read("xl/workbook.xml")
        # openpyxl warns of styles and extensions that it drops.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: _read_sheet(sheet, uncalculated) for sheet in visible}
    except Exception as error:  # zipfile, the XML parser and openpyxl each have their own errors.
        raise UserError(
            f'{path} cannot be read as a workbook: {first_line(error)}. Save it as "CSV UTF-8".'
        ) from None


def _read_sheet(sheet: Any, uncalculated: bool) -> Sheet:
    from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

    sheet.reset_dimensions()  # Some programs state them wrongly.
    numbered = enumerate(sheet.iter_rows(values_only=True), 1)
    rows = {line: cells for line, values in numbered if any(cells := _texts(values))}
    lines = list(rows)
    unsaved: dict[int, str] = {}
    # openpyxl reports merged cells only when it holds a whole workbook in memory.
    with sheet._get_source() as source:
        for _, element in ElementTree.iterparse(source):
            if element.tag.endswith("}mergeCell"):
                column, top, _, bottom = range_boundaries(element.attrib["ref"])
                value = rows.get(top, [])[column - 1 : column]
                for line in lines[bisect_right(lines, top) : bisect_right(lines, bottom)]:
                    rows[line] += [""] * (column - len(rows[line]))
                    rows[line][column - 1 : column] = value or [""]
            elif element.tag.endswith("}row"):
                for cell in element.iterfind("{*}c[@r]"):
                    if _lacks_value(cell, uncalculated):
                        line, _ = coordinate_to_tuple(cell.attrib["r"])
                        unsaved.setdefault(line, cell.attrib["r"])
                element.clear()
    return Sheet(list(rows.items()), unsaved)


def _lacks_value(cell: ElementTree.Element, uncalculated: bool) -> bool:
    """Returns whether a cell is an uncalculated formula. One whose result is "" has type str."""
    if cell.find("{*}f") is None:
        return False
    value = cell.findtext("{*}v")
    return (not value and cell.get("t") != "str") or (uncalculated and value in (None, "", "0"))


def _texts(values: Sequence[object]) -> list[str]:
    texts = []
    for value in values:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        elif isinstance(value, datetime.datetime) and value.time() == datetime.time():
            value = value.date()
        texts.append("" if value is None else str(value).strip())
    return texts
