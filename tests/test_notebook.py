"""docs/notebook.ipynb runs from arrays to an exported file, with a stand-in encoder."""

import ast
import json
import re

import numpy as np
import pytest

from helpers import ROOT
from shortcut_core.encoders import opening
from shortcut_core.methods.distillation import student
from stand_in_backbone import stand_in_backbone

NOTEBOOK = json.loads((ROOT / "docs/notebook.ipynb").read_text(encoding="utf-8"))
CELLS = ["".join(cell["source"]) for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"]


def test_it_has_no_path_or_flag():
    nodes = [node for cell in CELLS for node in ast.walk(ast.parse(cell))]
    texts = [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
    assert "mobilenet" in texts
    assert [text for text in texts if re.search(r"--|[/\\=]|\w\.\w", text)] == []


def test_it_goes_from_arrays_to_an_exported_file(tmp_path, monkeypatch):
    litert = pytest.importorskip("ai_edge_litert.interpreter", reason="needs the tflite extra")
    monkeypatch.chdir(tmp_path)
    for module in (opening, student):
        monkeypatch.setattr(module, "open_backbone", stand_in_backbone)
    names = {}
    for cell in CELLS:
        exec(cell, names)
    audit, repair = names["audit"], names["repair"]
    assert (names["finding"].cue, names["finding"].status) == ("color", "found")
    assert list(audit.images["label"][:2]) == ["even", "odd"] and len(audit.images) == 500
    assert repair.verdict.status.endswith("repaired") and repair.model_name == "small"
    assert len(repair.groups) == 4 and names["evaluation"].groups["accuracy"].min() > 0.5
    for result in (audit, repair, names["evaluation"]):
        assert len(repr(result)) < 700 and result._repr_html_().startswith("<iframe")

    run = litert.Interpreter(str(names["exported"].path)).get_signature_runner()
    decided = run(images=np.uint8(np.rint(255 * names["new_images"])))["class_index"]
    assert np.mean(decided == names["predicted"]) > 0.98
    assert list(tmp_path.iterdir()) == []
