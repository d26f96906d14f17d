"""Killed runs end with the figures of an unbroken one. Set SLOW=1 KILLS=10 for the full check."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest

import diffdiv_tf.cli
import divine_tf.cli
from helpers import ROOT, bars, slow, worker_configs

KILLS = int(os.environ.get("KILLS", "1"))
MAIN = {"divine": divine_tf.cli.main, "diffdiv": diffdiv_tf.cli.main}
FLAGS = {
    "divine": ["--rounds=1", "--epochs=6", "--nocorruptions", "--network=peak_cnn"],
    "diffdiv": ["--min_steps=60", "--fidelities=10,30", "--group_size=2"],
}
pytestmark = pytest.mark.usefixtures("optimized")


def command(name, tmp_path, out, *more):
    np.savez(tmp_path / "bars.npz", **dict(zip(("images", "labels"), bars(), strict=True)))
    shared = [f"--dataset={tmp_path}/bars.npz", "--preset=smoke", "--checkpoint_seconds=0"]
    return [
        ROOT / f"scripts/{name}_main.py",
        *shared,
        *FLAGS[name],
        f"--out={tmp_path / out}",
        *more,
    ]


def start(arguments, **environment):
    return subprocess.Popen(
        [sys.executable, *arguments], env=os.environ | environment, stdout=subprocess.DEVNULL
    )


def wait_for_a_new_checkpoint(process, folder, rng):
    """Then waits a random moment more, so that a kill can land anywhere."""
    before = set(folder.glob("tensorboard/*/*"))
    while process.poll() is None and not (
        set(folder.glob("tensorboard/*/*")) - before
        and list(folder.glob("stages/*/checkpoint.npz"))
    ):
        time.sleep(0.01)
    time.sleep(rng.uniform(0, 0.25))


def figures(folder):
    results = json.loads((folder / "results.json").read_text())
    return results["models"], results["seeds"]


@slow
@pytest.mark.parametrize("name", ["divine", "diffdiv"])
def test_sigkill(name, tmp_path):
    longer = [f"--epochs={6 * KILLS}"] if name == "divine" else [f"--min_steps={60 * KILLS}"]
    if name == "divine" and KILLS == 1:  # One kill lands in the first model's training.
        longer.append("--methods=baseline")
    longer.append("--strategy=single")
    MAIN[name](command(name, tmp_path, "unbroken", *longer)[1:])
    arguments, rng = command(name, tmp_path, "killed", *longer), np.random.default_rng(0)
    for _ in range(KILLS):
        process = start(arguments)
        wait_for_a_new_checkpoint(process, tmp_path / "killed", rng)
        process.kill()
        assert process.wait() != 0, "the run ended before it could be killed"
    MAIN[name](arguments[1:])
    assert figures(tmp_path / "killed") == figures(tmp_path / "unbroken")
    assert not list((tmp_path / "killed").rglob(".unfinished-*"))


@slow
@pytest.mark.parametrize("name", list(FLAGS) if KILLS > 1 else ["divine"])
def test_a_lost_worker(name, tmp_path):
    def workers(out):
        arguments = command(name, tmp_path, out, "--strategy=multi_worker", "--network=tiny_cnn")
        return [start(arguments, TF_CONFIG=json.dumps(config)) for config in worker_configs()]

    def finish(processes):
        try:
            return [process.wait(300) for process in processes]
        finally:
            for process in processes:
                process.kill()

    assert finish(workers("unbroken")) == [0, 0]
    chief, other = workers("killed")
    wait_for_a_new_checkpoint(chief, tmp_path / "killed", np.random.default_rng(0))
    other.kill()
    if KILLS == 1:  # The chief takes a while to notice, and the quick check does not wait.
        chief.kill()
    assert 0 not in finish([chief, other])
    assert finish(workers("killed")) == [0, 0]
    assert figures(tmp_path / "killed") == figures(tmp_path / "unbroken")
