"""The same answer on any number of devices."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import parity
import pytest

import divine_tf
from diffdiv_tf.objectives import OBJECTIVES
from helpers import ROOT, RUNS_SLOW_TESTS, bars, python, slow, smooth_network, worker_configs
from shortcut_core.config.settings import Settings
from shortcut_core.runtime.devices import open_devices

COMPARED = OBJECTIVES if RUNS_SLOW_TESTS else ("div",)


@pytest.fixture(scope="module")
def reference():
    return parity.everything(open_devices(Settings(devices="cpu:2", strategy="single")), COMPARED)


def assert_same(found, reference):
    for name in found:
        tolerance = 1 if name == "samples" else 1e-5
        np.testing.assert_allclose(
            np.float64(found[name]), reference[name], atol=tolerance, rtol=0, err_msg=name
        )


def test_two_logical_devices(reference, two_cpus):
    assert two_cpus.replicas == 2
    assert len(np.unique(reference["samples"], axis=0)) == 5
    assert_same(parity.everything(two_cpus, COMPARED), reference)


def test_members_placed_on_two_devices(reference, two_cpus):
    ensemble = parity.Ensemble(parity.NETWORK, 4, 0, two_cpus, placed=True)
    assert [block.weights.device[-5:] for block in ensemble.blocks] == ["CPU:0", "CPU:1"]
    assert_same(parity.ensembles(two_cpus, placed=True), reference)


@slow
def test_two_worker_processes(reference, tmp_path):
    def work(index, config):
        python(ROOT / "tests/parity.py", tmp_path / f"{index}.npz", TF_CONFIG=json.dumps(config))
        return dict(np.load(tmp_path / f"{index}.npz"))

    with ThreadPoolExecutor() as pool:
        for found in pool.map(work, range(2), worker_configs()):
            assert set(reference) - set(found) == set(OBJECTIVES) - {"div"}
            assert_same(found, reference)


def exported_logits(folder, **flags):
    plain = {"preset": "smoke", "corruptions": False, "rounds": 1, "strategy": "single"}
    plain |= {"check_memory": False}
    run = divine_tf.train(bars(), smooth_network, out=folder, devices="cpu:2", **plain | flags)
    return run.load_model("divine")(bars(9)[0] / 255).numpy()


@slow
def test_a_whole_run_exports_the_same_float32_model(tmp_path):
    plain = exported_logits(tmp_path / "plain")
    for name, value, tolerance in [
        ("strategy", "mirrored", 1e-4),
        ("xla", "on", 1e-4),
        ("mixed_precision", "on", 0.3),
    ]:
        logits = exported_logits(tmp_path / name, **{name: value})
        assert logits.dtype == np.float32
        np.testing.assert_allclose(logits, plain, atol=tolerance, err_msg=name)
