"""Times one of the project's own steps. Run through speed.py."""

import json
import re
import sys
import tempfile
import timeit
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import workloads as w

from shortcut_core.config.training import TrainConfig
from shortcut_core.runtime.startup import start_tensorflow


def matmul_rate(side: int) -> float:
    """The operations a second of a large matrix product, which stands for the machine's peak."""
    import tensorflow as tf

    matrix = tf.random.normal((side, side))
    seconds = min(timeit.repeat(lambda: (matrix @ matrix).numpy(), number=1, repeat=5))
    return 2 * side**3 / seconds


def operation_shares(step: Callable[[], object]) -> dict[str, float]:
    """The share of the time in kernels that each type of operation takes, for those over 1%."""
    import tensorflow as tf
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    step()
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder):
            for _ in range(3):
                step()
        profile = XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    times: Counter[str] = Counter()
    for plane in profile.planes:
        for event in (event for line in plane.lines for event in line.events):
            if kernel := re.fullmatch(
                r"[^: ]+:(\w+)", plane.event_metadata[event.metadata_id].name
            ):
                times[kernel[1]] += event.duration_ps
    shares = {name: time / times.total() for name, time in times.most_common()}
    return {name: share for name, share in shares.items() if share > 0.01}


def main(workload: str) -> None:
    start_tensorflow()
    from diffdiv_tf.ensemble import UNLABELLED, Ensemble, EnsembleLearner
    from diffdiv_tf.sampling import image_drawer
    from diffdiv_tf.unet import build_unet
    from divine_tf.losses import unified_loss
    from shortcut_core.config.settings import Settings
    from shortcut_core.models.architectures import mnist_cnn, tiny_cnn
    from shortcut_core.models.cost import network_cost
    from shortcut_core.runtime.devices import open_devices
    from shortcut_core.training.network import Network
    from shortcut_core.training.step import ModelLearner

    devices, rng = open_devices(Settings(devices="cpu")), np.random.default_rng(0)
    labels = (np.arange(w.BATCH) % w.CLASSES).astype(np.int32)
    step: Callable[[], object]
    if workload == "dominance":
        model, passes = mnist_cnn(w.DIGITS, 10), 6
        images, maps = rng.random((2, w.BATCH, *w.DIGITS), np.float32)
        learner = ModelLearner(
            model, partial(unified_loss, weight=1.0), devices, TrainConfig(learning_rate=1e-3)
        )
        step = partial(learner.step, {"images": images, "labels": labels, "maps": maps})
    elif workload == "ensemble":
        model, passes = tiny_cnn(w.SHAPE, w.CLASSES), 3 * w.MEMBERS
        network = Network(lambda: tiny_cnn(w.SHAPE, w.CLASSES), "")
        members = Ensemble(network, w.MEMBERS, 0, devices, batch_size=w.BATCH)
        labels[w.BATCH // 2 :] = UNLABELLED
        batch = {"images": rng.random((w.BATCH, *w.SHAPE), np.float32), "labels": labels}
        step = partial(
            EnsembleLearner(members, "div", w.GAMMA, TrainConfig(learning_rate=1e-3)).step, batch
        )
    else:
        model, passes = build_unet(w.SHAPE, "small"), w.DDIM_STEPS
        step = partial(image_drawer(model, devices, w.DDIM_STEPS), 0, np.arange(w.BATCH))
    flops = passes * w.BATCH * network_cost(model).flops
    seconds = w.timed(step)
    facts = {"flops": flops, "peak": matmul_rate(2048), "weights": model.count_params()}
    print(json.dumps(seconds | facts | {"operations": operation_shares(step)}))


if __name__ == "__main__":
    main(sys.argv[1])
