"""One trained model gives the same findings in each form in which it can be given."""

from pathlib import Path

import numpy as np
import pytest
from model_files import Linear
from scenes import planted

import shortcut_tools

_LARGE, LABELS, _ = planted("color", (150, 150), share=1)
IMAGES = np.ascontiguousarray(_LARGE[:, ::4, ::4])
MODEL = Linear.fit(IMAGES, LABELS)


def findings(model, out):
    result = shortcut_tools.audit((IMAGES, LABELS), model, swaps=60, out=out)
    is_keras = not isinstance(model, Linear | Path) or str(model).endswith(".h5")
    assert ("dominance map" in result.report.read_text(encoding="utf-8")) == is_keras
    return {(f["cue"], f["scope"]): f for f in reversed(result.results["findings"])}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    found = findings(MODEL.as_keras(), tmp_path_factory.mktemp("audit"))
    assert found["color", "model"]["status"] == "found"
    assert found["frame", "model"]["status"] == "not_checked"  # The data has no frame to exchange.
    return found


@pytest.mark.parametrize("form", ["m.h5", "saved_model", "m.onnx", "function"])
def test_each_form_gives_the_same_findings(tmp_path, expected, form):
    path = tmp_path / form
    if form == "m.h5":
        MODEL.as_keras("softmax").save(path)
    elif form == "saved_model":
        MODEL.as_keras("softmax").export(path, verbose=False)
    elif form == "m.onnx":
        MODEL.save_onnx(path, channels_first=True, batch=1, deviation=1 / 255)
    found = findings(MODEL if form == "function" else path, tmp_path / "audit")
    assert found.keys() == expected.keys()
    for key, finding in found.items():
        assert finding["status"] == expected[key]["status"], key
        assert finding["strength"] == pytest.approx(expected[key]["strength"], abs=0.002), key
