import dataclasses
import re

import pytest

import diffdiv_tf.cli
import divine_tf
import shortcut_tools.cli
from diffdiv_tf import DiffDivSettings
from divine_tf import DivineSettings
from divine_tf.cli import main
from helpers import python
from shortcut_core import UserError
from shortcut_core.base import files
from shortcut_core.config.presets import FLAG_FILES, as_flag, resolve
from shortcut_core.report.cells import as_text
from shortcut_core.runs import cli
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
        ("--epoch=3", "Did you mean epochs?"),
        ("--epochs=2.5", "whole number"),
        ("--learning_rate=nan", "at least"),
        ("--methods=divine,magic", "no 'magic'"),
        ("--preset=quick", "best, cpu, paper, smoke"),
        ("--image_size=9000", "0 to 512"),
        ("--dataset=mnits", "neither a path"),
        ("--dataset=utkface", "--data_dir"),
        ("--devices=99", "GPUs"),
        ("--strategy=multi_worker", "TF_CONFIG"),
        ("fly", "invalid choice: 'fly'"),
        ("predict a.png", "needs --model"),
        ("--model=a.keras", "does not take --model"),
        ('--groups="a,b', "CSV row"),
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
    settings = resolve(KINDS[command], chosen)
    lines = path.read_text().splitlines()
    assert re.search(
        "minute|hour|day|week", " ".join(line for line in lines if line.startswith("#"))
    )
    for name, value in (line[2:].split("=") for line in lines if re.match(r"--\w+=.", line)):
        assert getattr(settings, name) == getattr(
            dataclasses.replace(settings, **{name: value}), name
        )


@pytest.mark.parametrize(
    "line",
    [
        "divine predict --model=m a.png --epochs=3",
        "diffdiv predict --model=m a.png --members=3",
        "shortcut predict --model=m a.png --checkpoint_seconds=1",
        "shortcut audit data --mixed_precision=on",
        "shortcut audit data --stage_dir=stages",
        "shortcut audit data --strategy=mirrored",
        "divine audit --model=m data --rounds=2",
        "divine inspect data --epochs=3",
        "shortcut inspect data --max_test_images=3",
        "diffdiv select --model=m data --gamma=1",
        "diffdiv select --model=m data --test_fraction=0.3",
    ],
)
def test_a_flag_that_the_verb_would_ignore_is_refused(line, capsys):
    command, verb, *words = line.split()
    mains = {"divine": main, "diffdiv": diffdiv_tf.cli.main, "shortcut": shortcut_tools.cli.main}
    with pytest.raises(SystemExit, match="2"):
        mains[command]([verb, *words])
    assert f"{verb} does not take {words[-1].split('=')[0]}." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("function", "keyword"),
    [
        (shortcut_tools.audit, "stage_dir"),
        (shortcut_tools.predict, "stage_dir"),
        (divine_tf.audit, "epochs"),
        (diffdiv_tf.select, "members"),
    ],
)
def test_a_function_refuses_the_same_keywords(function, keyword):
    with pytest.raises(UserError, match=f"'{keyword}' would have no effect"):
        function("a", "b", **{keyword: "3"})


@pytest.mark.parametrize(
    ("words", "verb", "chosen"),
    [
        ([], "train", {}),
        (["--out", "show"], "train", {"out": "show"}),
        (
            ["--corruptions=false", "--nofinetune"],
            "train",
            {"corruptions": False, "finetune": False},
        ),
        (["train", "--groups", "a b", "photos"], "train", {"groups": "a b", "dataset": "photos"}),
        (
            ["--seed=1", "show", "a", "--epochs=2", "--", "-b"],
            "show a -b",
            {"seed": "1", "epochs": "2"},
        ),
    ],
)
def test_each_form_of_a_command_line_reaches_its_verb(words, verb, chosen):
    calls = []

    def action(name):
        return lambda *rest, **flags: calls.append((" ".join([name, *rest]), flags))

    verbs = {
        "train": cli.Verb("", "", action("train"), (DivineSettings,), takes_data=True),
        "show": cli.Verb("", "", action("show"), (DivineSettings,), words="files"),
    }
    cli.main(cli.Command("test", "", verbs, default="train"), words)
    assert calls == [(verb, chosen)]


def test_a_list_flag_is_a_csv_row():
    assert DivineSettings(groups='"site, city",age').groups == ("site, city", "age")
    awkward = ("site, city", 'a "b"', "two\nlines", "plain")
    assert DivineSettings(groups=as_flag(awkward)).groups == awkward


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
