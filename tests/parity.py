"""A few steps of every kind of training, on given devices. Run as a script, it is one worker."""

import sys
from functools import partial

import keras
import numpy as np

from diffdiv_tf.blind_spots import scrambled
from diffdiv_tf.diffusion import diffusion_loss, noising_batch
from diffdiv_tf.ensemble import UNLABELLED, Ensemble, EnsembleLearner
from diffdiv_tf.sampling import image_drawer
from diffdiv_tf.unet import build_unet
from divine_tf.losses import unified_loss
from divine_tf.plus import Plus
from helpers import bars, shallow_denoiser, skip_graph_optimization, smooth_network
from shortcut_core.base.randomness import generator
from shortcut_core.config.settings import Settings
from shortcut_core.config.training import TrainConfig
from shortcut_core.runtime.devices import open_devices
from shortcut_core.training.network import Network
from shortcut_core.training.step import ModelLearner

SIZES = (8, 8, 5)
NETWORK = Network(lambda: smooth_network((12, 12, 1), 3, batch_norm=True), "")


def _outcome(learner, batches, weights):
    losses = [float(learner.step(batch)["loss"]) for batch in batches]
    return np.concatenate([losses, *(variable.numpy().ravel() for variable in weights)])


def _batches(sizes=SIZES):
    for step, size in enumerate(sizes):
        images, labels = bars(size, seed=step)
        yield {"images": images / np.float32(255), "labels": np.int32(labels)}


def ensembles(devices, objectives=("div",), **options):
    found = {}
    for objective in objectives:
        ensemble = Ensemble(NETWORK, 4, 0, devices, **options)
        batches = [
            b | {"labels": np.where(np.arange(len(b["labels"])) < 2, b["labels"], UNLABELLED)}
            for b in _batches()
        ]
        learner = EnsembleLearner(ensemble, objective, 2.0, TrainConfig(learning_rate=1e-3))
        found[objective] = _outcome(learner, batches, ensemble.variables)
        if objective == "div":
            found["logits"] = ensemble.logits(batches[-1])
    blind = Ensemble(NETWORK, 4, 0, devices, **options)
    spots = ["tone", "size", "top", "angle"]
    views = [b | {"images": scrambled(b["images"], spots, generator)} for b in _batches()]
    learner = EnsembleLearner(blind, None, 0.0, TrainConfig(learning_rate=1e-3))
    found["blind"] = _outcome(learner, views, blind.variables)
    return found


def everything(devices, objectives=("div",)):
    with devices.strategy.scope(), shallow_denoiser():
        model = NETWORK.build(0)
        keras.utils.set_random_seed(0)
        unet = build_unet((12, 12, 1), "small")
    output = unet.trainable_variables[-2]  # It starts at zero, which would make all samples alike.
    output.assign(0.05 * np.random.default_rng(0).standard_normal(output.shape))
    found = {"samples": image_drawer(unet, devices, 3)(0, np.arange(5))}
    # The last batch has fewer rows than there are replicas.
    batches = [batch | {"maps": batch["images"] / 9} for batch in _batches((*SIZES, 1))]
    learner = ModelLearner(
        model, partial(unified_loss, weight=3.0), devices, TrainConfig(learning_rate=1e-3)
    )
    found["dominance"] = _outcome(learner, batches, model.weights)
    plus = Plus(10, 0.1, 1.0, restyle=True, recolor=True, paced=False, scatter=0.1, blend=0.5)
    batches = [plus.amend(batch, None, generator) for batch in _batches((*SIZES, 1))]
    learner = ModelLearner(model, plus.loss, devices, TrainConfig(learning_rate=1e-3))
    found["divine_plus"] = _outcome(learner, batches, model.weights)
    batches = [noising_batch(bars(size)[0], 0, np.random.default_rng(size)) for size in SIZES]
    learner = ModelLearner(
        unet, partial(diffusion_loss, weight_cap=4), devices, TrainConfig(learning_rate=1e-4)
    )
    found["diffusion"] = _outcome(learner, batches, unet.weights)
    return found | ensembles(devices, objectives, block_size=2)


if __name__ == "__main__":
    skip_graph_optimization()
    np.savez(sys.argv[1], **everything(open_devices(Settings(strategy="multi_worker"))))
