"""Times one of the project's own steps. Run through speed.py."""

import sys
import timeit
from collections.abc import Callable
from functools import partial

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
    w.report(step, flops=flops, peak=matmul_rate(2048), weights=model.count_params())


if __name__ == "__main__":
    main(sys.argv[1])
