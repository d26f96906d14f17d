"""The tables in the docs are those of the results files."""

import runpy

import pytest

from helpers import ROOT

SCRIPT = runpy.run_path(str(ROOT / "scripts/benchmarks/repair_tables.py"))


@pytest.mark.parametrize("path", SCRIPT["PAGES"], ids=lambda path: path.name)
def test_a_page_is_up_to_date(path):
    page = path.read_text(encoding="utf-8")
    assert SCRIPT["filled"](page) == page, "Run scripts/benchmarks/repair_tables.py"
    edited = page.replace("\n<!-- end -->", "9\n<!-- end -->", 1)
    assert SCRIPT["filled"](edited) != edited
