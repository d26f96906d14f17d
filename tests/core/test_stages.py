"""What a stage is named after, and what becomes of a damaged one."""

import dataclasses

import numpy as np
import pytest

import divine_tf
import shortcut_tools
from helpers import bars, slow
from shortcut_core import UserError
from shortcut_core.config.fields import setting
from shortcut_core.config.settings import Settings
from shortcut_core.config.training import TrainConfig
from shortcut_core.methods import registry
from shortcut_core.runs import folder as run_folder

QUICK = {"preset": "smoke", "strategy": "single"}


def test_a_new_version_of_a_method_trains_scores_and_exports_it_again(tmp_path, monkeypatch):
    before = shortcut_tools.train(bars(), out=tmp_path, **QUICK)
    kernel = before.load_model("baseline").get_weights()[0]

    def fit(trial):
        config = trial.config(TrainConfig)
        return trial.train(
            "baseline", config=config, amend=lambda b, *_: b | {"images": 1 - b["images"]}
        )

    changed = dataclasses.replace(registry.BASELINE, fit=fit)
    monkeypatch.setitem(registry.METHODS, "baseline", changed)
    assert shortcut_tools.train(bars(), out=tmp_path, **QUICK).models == before.models
    monkeypatch.setitem(registry.METHODS, "baseline", dataclasses.replace(changed, version=2))
    after = shortcut_tools.train(bars(), out=tmp_path, **QUICK)
    assert after.models["baseline"]["accuracy"] < before.models["baseline"]["accuracy"]
    assert not np.allclose(after.load_model("baseline").get_weights()[0], kernel)


def test_a_new_setting_renames_nothing_until_it_is_used():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(Settings):
        novelty: int = setting(0, "")

    def name(settings):
        return run_folder.folder_for(settings, "train", {})

    assert name(Later()) == name(Settings()) != name(Later(novelty=1))
    assert Later(novelty=1).stage_key() == TrainConfig().stage_key() == {"training": {}}
    assert TrainConfig(weight_decay=0.1).stage_key() == {"training": {"weight_decay": 0.1}}


def test_precision_is_part_of_a_run_s_identity(tmp_path, monkeypatch, workspace):
    monkeypatch.chdir(tmp_path)
    settings, half = Settings(), Settings(mixed_precision="on")
    folder = run_folder.folder_for(settings, "train", {})
    with run_folder.claim(folder, settings, "train", {}):
        pass
    assert run_folder.folder_for(half, "train", {}, "bfloat16") != folder
    assert run_folder.folder_for(settings, "train", {}) == folder
    devices = dataclasses.replace(workspace.devices, mixed_precision=True)
    assert (
        dataclasses.replace(workspace, devices=devices).stage("a").key != workspace.stage("a").key
    )
    with pytest.raises(UserError, match="made in float32"):
        run_folder.claim(folder, half, "train", {}, "bfloat16").__enter__()


@slow
def test_each_damaged_file_is_made_again_with_one_line(tmp_path, capsys):
    settings = QUICK | {"rounds": 1, "corruptions": False, "methods": "random", "out": tmp_path}
    before = divine_tf.train(bars(), **settings)
    patterns = (
        "scores-*/scores.json",
        "baseline-*/maps-*.npy",
        "answers-*/*.npy",
        "random-*/*.npz",
    )
    damaged = [path for pattern in patterns for path in tmp_path.glob(f"stages/{pattern}")]
    for index, path in enumerate(damaged):
        content = path.read_bytes()
        half = len(content) // 2
        path.write_bytes(content[:half] if index % 2 else content[:half].ljust(len(content), b"\0"))
    capsys.readouterr()
    assert divine_tf.train(bars(), **settings).models == before.models
    assert capsys.readouterr().err.count("is damaged") == len(damaged) == 9
