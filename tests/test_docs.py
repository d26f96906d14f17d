"""The manual: its examples run, its links lead somewhere, and its generated parts are current."""

import re
import runpy
import shlex
from dataclasses import replace

import numpy as np
import pytest

from diffdiv_tf.cli import main as diffdiv
from divine_tf.cli import main as divine
from helpers import ROOT, bars, save_image
from shortcut_core.base.files import read_json
from shortcut_core.config import presets
from shortcut_core.data import loading
from shortcut_core.data.named import drawn_plates
from shortcut_core.methods.distillation import student
from shortcut_core.runs import cli
from shortcut_tools.cli import command
from shortcut_tools.cli import main as shortcut
from stand_in_backbone import stand_in_backbone

pytestmark = pytest.mark.saved_models

COMMANDS = {"shortcut": shortcut, "divine": divine, "diffdiv": diffdiv}
PACKAGES = ("shortcut_core", "shortcut_tools", "divine_tf", "diffdiv_tf")
INSTALL = ("python3", "pip", "pytest")  # .ci/run does these.


def blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"^```(sh|python)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """A working folder with photos/ and new.jpg, in which every run has the smoke preset."""
    images, labels = bars(160, classes=2, size=16, channels=3)
    images[labels == 1, ..., 2] //= 3
    for n, (image, label) in enumerate(zip(images, labels, strict=True)):
        save_image(tmp_path / f"photos/{('cat', 'dog')[label]}/{n}.png", image)
    save_image(tmp_path / "new.jpg", images[0])
    monkeypatch.chdir(tmp_path)
    files = presets._preset_files

    def smoke_files(kind, chosen):
        trains = "evaluate" not in kind.preset_families
        return files(kind, {**chosen, "preset": "smoke"} if trains else chosen)

    monkeypatch.setattr(presets, "_preset_files", smoke_files)
    return tmp_path


def run_block(language, code):
    if language == "python":
        exec(code, {})
        return
    for line in re.split(r"\n|&&", code):
        words = shlex.split(line.replace(".venv/bin/", ""), comments=True)
        if words and words[0] not in INSTALL:
            COMMANDS[words[0]](words[1:])


def test_the_tutorial_shows_the_output_of_its_own_commands_which_still_parse():
    """Its data and encoders need downloads, so scripts/run_tutorial.py runs it."""
    commands = runpy.run_path(str(ROOT / "scripts/run_tutorial.py"))["tutorial_commands"]()
    recorded = read_json(ROOT / "results/tutorial-solar.json")["commands"]
    assert commands == [one["command"] for one in recorded]
    for _, verb, *words in map(shlex.split, commands):
        assert cli._arguments(command(), verb, words)[1]["out"]


def test_every_command_of_the_readme_runs(
    photos, capsys, monkeypatch, without_saved_models, shallow_unet
):
    pytest.importorskip("mlxtend", reason="needs the demo extra")
    monkeypatch.setattr(drawn_plates, "_TRAINING", [[18, 2], [2, 18]])  # Drawing them all is slow.
    monkeypatch.setattr(drawn_plates, "_TEST", [[2, 2], [2, 2]])
    monkeypatch.setattr(drawn_plates, "_SIDE", 48)
    digits = loading.mnist.read_mnist_5k()
    few = {"train": digits.splits["train"].take(np.arange(0, 5000, 25))}
    monkeypatch.setattr(loading.mnist, "read_mnist_5k", lambda: replace(digits, splits=few))
    for language, code in blocks("README.md"):
        run_block(language, code)
    assert (photos / "runs/fix/models/fixed/model.keras").is_file()
    assert "path,label,probability\nphotos/cat/" in capsys.readouterr().out


def test_the_python_of_the_reference_pages_runs(photos, capsys):
    shortcut(["train", "photos/", "--out=run"])
    for page in ("docs/reference/commands.md", "docs/reference/run-folder.md"):
        for language, code in blocks(page):
            run_block(language, code)
    printed = capsys.readouterr().out
    assert "jacobian" in printed and "shape=(1, 2)" in printed


def test_the_guide_to_deployment_runs(photos, capsys, monkeypatch, without_saved_models):
    for module in ("tf2onnx", "onnxruntime", "ai_edge_litert"):
        pytest.importorskip(module, reason="needs the onnx and tflite extras")
    monkeypatch.setattr(student, "open_backbone", lambda *given, **_: stand_in_backbone(*given))
    for language, code in blocks("docs/guides/deploy.md"):
        run_block(language, code)
    written = {path.name for path in (photos / "runs/fix/models/small").iterdir()}
    assert {"model.int8.tflite", "model.int8.onnx", "threshold.json", "README.md"} <= written
    printed = capsys.readouterr().out
    assert "cannot be promised for models/small" in printed and "\ncat [" in printed
    assert "exposure clear" in printed


def test_ci_runs_the_readme_s_test_command():
    [command] = [code for _, code in blocks("README.md") if "pytest" in code]
    script = (ROOT / ".ci/run").read_text().replace('pytest"', "pytest")
    assert re.search(r'"\.\[.*\]"', command)[0] in script
    assert re.search("pytest.*", command)[0] in script


def test_the_references_are_what_the_code_gives():
    writer = runpy.run_path(str(ROOT / "scripts/write_references.py"))
    for page, write in (("flags.md", "flags_page"), ("api.md", "api_page")):
        stored = (ROOT / "docs/reference" / page).read_text(encoding="utf-8")
        assert stored == writer[write](), "run python scripts/write_references.py"


def test_every_page_that_the_source_cites_exists():
    sources = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    texts = (path.read_text(encoding="utf-8") for path in sources)
    cited = {page for text in texts for page in re.findall(r"docs/[\w/-]+\.md", text)}
    assert cited and [page for page in cited if not (ROOT / page).exists()] == []


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")):
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
            if not path.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
