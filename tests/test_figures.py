"""The manual's figures are those of the results files."""

import importlib

import pytest

from helpers import ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("write_figures")


def test_every_block_is_current_and_stands_once(script):
    blocks, names = script.all_blocks(), []
    for path in script.PAGES:
        page = path.read_text(encoding="utf-8")
        assert script.filled(page, blocks) == page, "Run python scripts/write_figures.py"
        names += script.BLOCK.findall(page)
    assert sorted(names) == sorted(blocks)


def test_a_mean_is_over_the_tasks_that_all_its_entries_ran_on(script, monkeypatch):
    figures = {
        "tint_95": {"baseline": 0.2, "jtt": 0.3, "fix": 0.8},
        "blur_95": {"baseline": 0.4, "jtt": 0.5, "fix": 0.6},
        "hair_95": {"baseline": 0.9, "fix": 0.1},
        "utkface_age_100": {"baseline": 0.2, "fix": 0.5, "unbiased": 0.8},
        "office_mixed_100": {"baseline": 0.6, "fix": 0.8, "unbiased": 0.8},
        "bar_resnet18": {"baseline": 0.7, "fix": 0.6},
    }
    measures = ("worst_group_accuracy", "accuracy", "validation_accuracy")
    ran = {
        task: {
            entry: dict.fromkeys(measures, value) | {"intervals": dict.fromkeys(measures)}
            for entry, value in entries.items()
        }
        for task, entries in figures.items()
    }
    benchmark = importlib.import_module("figures.benchmark")
    monkeypatch.setattr(benchmark, "all_run", lambda: ran)
    blocks = benchmark.blocks()
    assert blocks["planted"].splitlines()[-2:] == [
        "| **mean of 3** | 50.0 |  | 50.0 |",
        "| **mean of 2** | 30.0 | 40.0 | 70.0 |",
    ]
    assert "ResNet-18 | 1 | 70.0 | 60.0 |" in blocks["repair headline"]
    assert "a point or more on `bar_resnet18`, `hair_95`" in blocks["repair headline"]
    assert "| 40.0 | 65.0 | 80.0 | 62% |" in blocks["won back"]  # 0.5 of 0.8, and not 50% and 100%.
    assert blocks["real groups"] == "Not measured."
