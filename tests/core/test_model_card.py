"""The model card's README.md has the hub's form, and users' text stays text in it."""

import pytest

from shortcut_core.runs.model_card import NAME, write_card

ODD = 'a|b <img src=x> [c](http://d) *e*\n---\n"f": \U0001f600'


def test_the_readme_has_front_matter_and_keeps_text_as_text(tmp_path):
    yaml, markdown_it = pytest.importorskip("yaml"), pytest.importorskip("markdown_it")
    facts = {
        "classes": ["good", ODD],
        "dataset": ODD,
        "training_images": 1200,
        "repair": "reweighting",
        "aimed_at": [ODD],
        "scored_on": "test",
        "accuracy": 0.875,
        "accuracy_interval": [0.8, 0.9],
        "class_recall": {"good": 0.9, ODD: 0.85},
        "threshold": {"label": ODD, "value": 0.25},
    }
    write_card(tmp_path / NAME, f"# {ODD}", f"1. {ODD}", facts)
    _, front, body = (tmp_path / "README.md").read_text(encoding="utf-8").split("---\n", 2)
    stated = yaml.safe_load(front)
    [result] = stated["model-index"][0]["results"]
    assert stated["pipeline_tag"] == "image-classification"
    assert (result["dataset"]["name"], result["metrics"][0]["value"]) == (ODD, 0.875)
    page = markdown_it.MarkdownIt("commonmark").enable("table").render(body)
    shown = markdown_it.common.utils.escapeHtml(" ".join(ODD.split()))
    assert page.count(shown) == 7 and f"<td>{shown}</td>" in page
    assert page.count("<h1>") == 1
    assert not any(tag in page for tag in ("<img", "<a ", "<em>", "<hr", "<ol"))
