import dataclasses
import re

import pytest

from diffdiv_tf import DiffDivSettings
from divine_tf import DivineSettings
from divine_tf.cli import main
from helpers import python
from shortcut_core import UserError
from shortcut_core.base import files
from shortcut_core.config.presets import FLAG_FILES, resolve
from shortcut_core.report.cells import as_text
from shortcut_core.runs.folder import claim
from shortcut_tools.settings import ToolSettings, TrainSettings, with_method_configs

KINDS = {
    "divine": DivineSettings,
    "diffdiv": DiffDivSettings,
    "shortcut": with_method_configs(ToolSettings),
    "train": with_method_configs(TrainSettings),
}


def test_help_and_a_bad_flag_answer_without_tensorflow():
    done = python(
        "-c",
        "import sys, contextlib, divine_tf.cli as a, diffdiv_tf.cli as b\n"
        "import shortcut_tools.cli as c\n"
        "a.main(['--help']); b.main(['--help']); c.main(['train', '--help'])\n"
        "with contextlib.suppress(SystemExit): a.main(['--epochs=0'])\n"
        "assert not {'tensorflow', 'keras'} & set(sys.modules)",
    )
    names = {field.name for kind in KINDS.values() for field in dataclasses.fields(kind)}
    assert all(f"--{name}=" in done.stdout for name in names)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--epoch=3", "Did you mean: epochs"),
        ("--epochs=2.5", "whole number"),
        ("--learning_rate=nan", "at least"),
        ("--methods=divine,magic", "no 'magic'"),
        ("--preset=quick", "best, cpu, paper, smoke"),
        ("--image_size=9000", "0 to 512"),
        ("--dataset=mnits", "neither a path"),
        ("--dataset=utkface", "--data_dir"),
        ("--devices=99", "GPUs"),
        ("--strategy=multi_worker", "TF_CONFIG"),
        ("fly", "no verb"),
        ("predict a.png", "needs --model"),
        ("--model=a.keras", "does not take --model"),
        ("sweep --over=out --values=a", "cannot be swept"),
        ("audit --model=missing.keras", "does not exist"),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_nothing(
    words, cause, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stopped:
        main(words.split())
    printed = capsys.readouterr()
    assert (stopped.value.code, printed.out, list(tmp_path.iterdir())) == (2, "", [])
    assert cause in printed.err and len(printed.err.splitlines()) <= 2


@pytest.mark.parametrize(
    "path",
    sorted(path for name in KINDS for path in FLAG_FILES.glob(f"{name}.*.flags")),
    ids=lambda path: path.stem,
)
def test_every_preset_resolves_and_says_how_long_it_takes(path):
    command, preset, *suffixes = path.stem.split(".")
    chosen = {"preset": preset, "dataset": "mine", "finetune": "finetune" in suffixes}
    if suffixes:
        chosen |= {"backbone": "resnet18"} if "backbone" in suffixes else {"dataset": suffixes[0]}
    if suffixes == ["former"]:
        chosen = {"preset": str(path)}
    settings = resolve(KINDS[command], chosen)
    lines = path.read_text().splitlines()
    assert re.search(
        "minute|hour|day|week", " ".join(line for line in lines if line.startswith("#"))
    )
    for name, value in (line[2:].split("=") for line in lines if re.match(r"--\w+=.", line)):
        assert getattr(settings, name) == getattr(
            dataclasses.replace(settings, **{name: value}), name
        )


def test_a_flag_beats_the_dataset_s_preset_which_beats_the_general_one():
    settings = resolve(DivineSettings, {"preset": "paper", "dataset": "tiny_imagenet", "epochs": 1})
    assert (settings.epochs, settings.optimizer, settings.learning_rate) == (1, "rmsprop", 1e-4)


def test_a_folder_in_use_or_holding_other_files_is_refused(tmp_path):
    arguments = (DivineSettings(), "train", {"data": {}})
    with claim(tmp_path / "run", *arguments), pytest.raises(UserError, match="in use"):
        claim(tmp_path / "run", *arguments).__enter__()
    with pytest.raises(UserError, match="not a run folder"):
        claim(tmp_path, *arguments).__enter__()
    with pytest.raises(UserError, match="divine train"):
        claim(tmp_path / "run", DiffDivSettings(), "train", {"data": {}}).__enter__()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "results.json").write_text("old")
    with pytest.raises(ZeroDivisionError), files.atomic_write(path) as scratch:
        scratch.write_text("half")
        raise ZeroDivisionError
    assert [(item, item.read_text()) for item in tmp_path.iterdir()] == [(path, "old")]


def test_formulas_are_disarmed_and_plain_labels_are_not():
    assert [as_text(text) for text in ("=A1", " @x", "-2+3", "-1", "+", "01")] == [
        "'=A1",
        "' @x",
        "'-2+3",
        "-1",
        "+",
        "01",
    ]
