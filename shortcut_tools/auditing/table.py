"""The image table: `AuditResult.images` and findings.csv, with a row for every image."""

from pathlib import Path

import numpy as np
import pandas as pd

from shortcut_core.audit.data import DataAudit, all_splits
from shortcut_core.base.rows import slices
from shortcut_core.data.dataset import Dataset
from shortcut_core.report.cells import as_text
from shortcut_tools.auditing.groups import Grouping
from shortcut_tools.auditing.measures import CueColumns

_ROWS_AT_ONCE = 20_000


def _text(values: object) -> pd.Series:
    """Python strings, since a file's name need not be valid Unicode."""
    return pd.Series(values, dtype=object)


def image_table(audit: DataAudit, grouping: Grouping | None) -> pd.DataFrame:
    """A row for each image of `audit.everything`.

    Without a `grouping`, no image outside the sample is measured, and there are no weights.
    """
    images = audit.everything
    _, copies, counts = np.unique(images.copies, return_inverse=True, return_counts=True)
    basics = {
        "path": _text(images.names),
        "label": _text(np.array(audit.classes, object)[images.labels]),
        "split": _text(audit.splits),
        "copies": pd.Series(copies, dtype="Int64").where(counts[copies] > 1),
    }
    parts = [
        pd.DataFrame(basics),
        CueColumns(audit, measure_all=grouping is not None).frame(),
        _text(audit.given_splits).rename("given_split"),
    ]
    return pd.concat([*parts, grouping.columns(audit)] if grouping else parts, axis=1)


def _identities(dataset: Dataset) -> pd.DataFrame:
    """What identifies each image before and after carving: its given split and its pixels.

    Exact copies stay together and in order, so `repeat` numbers them alike in both.
    """
    parts = [
        pd.DataFrame(
            {
                "given_split": given_name,
                "digest": split.digests,
                "label": _text(np.array(dataset.classes, object)[split.labels]),
            }
        )
        for _, given_name, split in all_splits(dataset)
    ]
    rows = pd.concat(parts, ignore_index=True)
    return rows.assign(repeat=rows.groupby(["given_split", "digest"]).cumcount())


def in_given_order(table: pd.DataFrame, audited: Dataset, given: Dataset) -> pd.DataFrame:
    """The table with one row for each image of the user's arrays, in their order.

    An image that --max_train_images or --max_test_images left out has only its label and a weight
    of 1.

    Args:
      table: From `image_table`.
      audited: The dataset of the audit, after its splits were carved.
      given: The dataset as the user gave it.
    """
    keys, rows = ["given_split", "digest", "repeat"], _identities(given)
    positions = rows.merge(_identities(audited)[keys].reset_index(), "left", keys)["index"]
    if positions.isna().any():
        nullable = {"conflicting": "boolean", "group": "Int64"}
        table = table.astype({name: kind for name, kind in nullable.items() if name in table})
    ordered = table.reindex(positions.fillna(-1).astype(int)).reset_index(drop=True)
    return ordered.fillna({"weight": 1}).assign(
        label=rows["label"],
        given_split=_text(rows["given_split"]),
        index=rows.groupby("given_split").cumcount(),
    )


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Writes CSV, with 1 and 0 for true and false. No cell is read as a spreadsheet formula."""
    flags = dict.fromkeys(table.select_dtypes(["bool", "boolean"]), "Int64")
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        for part in slices(len(table), _ROWS_AT_ONCE):
            cells = table.iloc[part].astype(flags).reset_index(drop=True)
            for name in table.columns[table.dtypes == "object"]:
                cells[name] = _text([as_text(v) if isinstance(v, str) else v for v in cells[name]])
            cells.to_csv(file, header=not part.start, index=False, float_format="%.5g")
