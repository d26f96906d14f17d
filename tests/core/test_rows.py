"""Tables that are read a part at a time give the same results as whole arrays."""

import numpy as np
import pandas as pd

from shortcut_core.base import rows
from shortcut_tools.auditing import table


def test_scattered_rows_of_joined_tables_on_disk_are_those_of_the_arrays(tmp_path):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(9000, 3)), rng.normal(size=(9000, 2))
    rows.write_rows(tmp_path / "left.npy", np.split(left, 3))
    joined = rows.side_by_side([rows.DiskRows(tmp_path / "left.npy"), right])
    asked, whole = rng.integers(9000, size=5000), np.hstack([left, right])
    np.testing.assert_array_equal(joined[asked], whole[asked])
    sums = rows.in_parts(lambda part: part.sum(1), rows.subset(joined, asked))
    np.testing.assert_array_equal(sums, whole[asked].sum(1))


def test_chunks_that_threads_compute_come_in_order(monkeypatch):
    monkeypatch.setattr(rows, "CHUNK_BYTES", 6)
    values = np.arange(200).reshape(100, 2)
    np.testing.assert_array_equal(np.vstack(list(rows.map_chunks(np.negative, values))), -values)


def test_the_table_of_images_has_one_header_however_many_parts_it_is_written_in(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(table, "_ROWS_AT_ONCE", 2)
    paths = pd.Series(["a", "b", "=c"], dtype=object)
    flags = pd.array([True, None, False], "boolean")
    table.write_table(tmp_path / "table.csv", pd.DataFrame({"path": paths, "has": flags}))
    assert (tmp_path / "table.csv").read_text().split() == ["path,has", "a,1", "b,", "'=c,0"]
