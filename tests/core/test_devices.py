"""The same answer on any number of devices."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import parity
import pytest

import divine_tf
from helpers import ROOT, bars, python, worker_configs
from shortcut_core.config.settings import Settings
from shortcut_core.runtime.devices import open_devices


@pytest.fixture(scope="module")
def reference():
    return parity.everything(open_devices(Settings(devices="cpu:2", strategy="single")))


def assert_same(found, reference):
    for name in found:
        tolerance = 1 if name == "samples" else 1e-5
        np.testing.assert_allclose(
            np.float64(found[name]), reference[name], atol=tolerance, rtol=0, err_msg=name
        )


def test_two_logical_devices(reference, two_cpus):
    assert two_cpus.replicas == 2
    assert len(np.unique(reference["samples"], axis=0)) == 5
    assert_same(parity.everything(two_cpus), reference)


def test_members_placed_on_two_devices(reference, two_cpus):
    ensemble = parity.Ensemble(parity.NETWORK, 4, 0, two_cpus, placed=True)
    assert [block.weights.device[-5:] for block in ensemble.blocks] == ["CPU:0", "CPU:1"]
    assert_same(parity.ensembles(two_cpus, placed=True), reference)


def test_two_worker_processes(reference, tmp_path):
    def work(index, config):
        python(ROOT / "tests/parity.py", tmp_path / f"{index}.npz", TF_CONFIG=json.dumps(config))
        return dict(np.load(tmp_path / f"{index}.npz"))

    with ThreadPoolExecutor() as pool:
        for found in pool.map(work, range(2), worker_configs()):
            assert list(found) == list(reference)
            assert_same(found, reference)


def exported_logits(folder, **flags):
    plain = {"preset": "smoke", "corruptions": False, "rounds": 1, "strategy": "single"}
    run = divine_tf.train(bars(), out=folder, devices="cpu:2", **plain | flags)
    return run.load_model("divine")(bars(9)[0] / 255).numpy()


@pytest.fixture(scope="module")
def plain_logits(tmp_path_factory):
    return exported_logits(tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [({"strategy": "mirrored"}, 1e-4), ({"xla": "on"}, 1e-4), ({"mixed_precision": "on"}, 0.3)],
)
def test_a_whole_run_exports_the_same_float32_model(tmp_path, plain_logits, flags, tolerance):
    logits = exported_logits(tmp_path, **flags)
    assert logits.dtype == np.float32
    np.testing.assert_allclose(logits, plain_logits, atol=tolerance)
