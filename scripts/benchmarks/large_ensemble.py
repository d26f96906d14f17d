"""Takes training steps with the paper's 100 ResNet-18s at 64 px, and records the peak memory.

usage: python scripts/benchmarks/large_ensemble.py OUT.json [IMAGES_A_STEP]     (needs 17 GB at 16)
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

from shortcut_core.config.training import TrainConfig
from shortcut_core.runs.machine import peak_memory_gb
from shortcut_core.runtime.startup import start_tensorflow


def main(out: str, images_a_step: str = "128") -> None:
    start_tensorflow()
    from diffdiv_tf.ensemble import UNLABELLED, Ensemble, EnsembleLearner
    from shortcut_core.config.settings import Settings
    from shortcut_core.models.architectures import resnet18
    from shortcut_core.runtime.devices import open_devices
    from shortcut_core.training.network import Network

    count, network = int(images_a_step), Network(lambda: resnet18((64, 64, 3), 3), "")
    ensemble = Ensemble(network, 100, 0, open_devices(Settings()), batch_size=count)
    learner = EnsembleLearner(ensemble, "div", 0.5, TrainConfig(learning_rate=1e-4))
    batch = {
        "images": np.random.default_rng(0).random((count, 64, 64, 3), np.float32),
        "labels": np.where(np.arange(count) < count // 2, np.arange(count) % 3, UNLABELLED),
    }
    steps = []
    for _ in range(2):
        start = time.perf_counter()
        steps.append(
            {"loss": float(learner.step(batch)["loss"]), "seconds": time.perf_counter() - start}
        )
    results = {"images_a_step": count, "groups": len(ensemble.blocks), "steps": steps}
    Path(out).write_text(
        json.dumps(results | {"peak_memory_gb": peak_memory_gb()}, indent=1) + "\n"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
