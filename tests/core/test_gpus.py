"""What can be checked of a GPU run without a GPU."""

import dataclasses
import json

import numpy as np
import pytest
import tensorflow as tf

from helpers import ROOT, pretrained, python, slow
from shortcut_core import UserError
from shortcut_core.config.runtime import RuntimeConfig
from shortcut_core.encoders.backbone_names import BACKBONES
from shortcut_core.runtime import gpus, stages
from shortcut_core.runtime.devices import choose_compilation, open_devices
from shortcut_tools.registry import all_methods

ON_THE_CPU = {"Const string": "The text of an assertion, which TensorFlow keeps on the CPU."}
"""Operations with no GPU kernel for their type, and why that does no harm."""


def rehearse(folder, names_by_gpus):
    """Runs all the rehearsals in one process, since starting TensorFlow is slow."""
    arguments = [f"{count}:{','.join(names)}" for count, names in names_by_gpus.items()]
    printed = python(ROOT / "tests/rehearsal.py", *arguments, cwd=folder).stdout
    for (count, names), line in zip(names_by_gpus.items(), printed.splitlines(), strict=True):
        check_rehearsal(count, names, json.loads(line))


def check_rehearsal(count, names, notes):
    assert (notes["xla"], notes["mixed_precision"]) == (count == 1, True)
    assert set(names) <= set(notes["models"])
    assert set(notes["without_kernel"]) <= set(ON_THE_CPU)
    assert notes["later_steps"] > 0 and notes["recompiled"] == 0
    assert (notes["compiled_steps"] > 0) == notes["xla"]


def whole_network_methods():
    """The others fit heads on a frozen backbone's features."""
    return [n for n, method in all_methods().items() if not {"encoder", "text"} & {*method.needs}]


def test_each_kind_of_step_under_the_settings_of_gpus(tmp_path):
    """A plain step and one with state under XLA, and one of second order on two GPUs."""
    rehearse(tmp_path, {1: ["baseline", "group_dro"], 2: ["jacobian"]})


@slow
@pytest.mark.parametrize("count", [1, 2])
def test_every_method_and_backbone_under_the_settings_of_gpus(count, tmp_path):
    pytest.importorskip("keras_cv", reason="needs the cv extra")
    rehearse(tmp_path, {count: [*whole_network_methods(), "ood", *map(pretrained, BACKBONES)]})


def test_an_older_gpu_keeps_float32_and_a_cpu_keeps_both_off():
    older, cpu = (choose_compilation(RuntimeConfig(), found, 1) for found in ([(7, 5)], []))
    assert (older["xla"], older["mixed_precision"]) == (True, False)
    assert (cpu["xla"], cpu["mixed_precision"]) == (False, False)


def test_what_xla_cannot_compile_runs_without_it_under_auto_alone(one_cpu, capsys):
    def resize(batch):
        return tf.image.resize(batch["images"], (3, 3), "bicubic")

    batch = {"images": np.ones((2, 6, 6, 1), np.float32)}
    auto = dataclasses.replace(one_cpu, xla=True, xla_is_optional=True)
    for function in (auto.rowwise(resize), auto.rowwise(resize)):
        np.testing.assert_allclose(function(batch), np.ones((2, 3, 3, 1)), 1e-6)
    assert capsys.readouterr().err.count("XLA cannot compile") == 1
    with pytest.raises(UserError, match="--xla=off"):
        dataclasses.replace(auto, xla_is_optional=False).rowwise(resize)(batch)


@pytest.mark.parametrize(
    ("cards", "asked_for", "warned"),
    [([("NVIDIA T4", 1e9)], "", True), ([("NVIDIA T4", 1e9)], "cpu", False), ([], "", False)],
)
def test_a_card_that_tensorflow_cannot_use_is_named(
    cards, asked_for, warned, one_cpu, capsys, monkeypatch
):
    monkeypatch.setattr(gpus, "nvidia_cards", lambda: cards)
    gpus.say_devices(one_cpu, asked_for)
    printed = capsys.readouterr().err
    assert printed.startswith("Devices: CPU:0, in float32.")
    assert ("NVIDIA T4" in printed and "[gpu]" in printed) == warned


def test_a_worker_waits_for_a_file_that_its_file_system_still_calls_missing(
    one_cpu, tmp_path, monkeypatch
):
    path, pauses = tmp_path / "weights.npz", []

    def pause(seconds):
        pauses.append(seconds)
        if len(pauses) == 3:
            path.touch()

    monkeypatch.setattr(stages.time, "sleep", pause)
    worker = stages.Workspace(tmp_path, tmp_path, dataclasses.replace(one_cpu, is_chief=False))
    with worker.writing(path):
        pass
    assert len(pauses) == 3


def test_float32_products_are_not_rounded_to_tf32():
    tf.config.experimental.enable_tensor_float_32_execution(True)
    open_devices(RuntimeConfig(strategy="single"))
    assert not tf.config.experimental.tensor_float_32_execution_enabled()
