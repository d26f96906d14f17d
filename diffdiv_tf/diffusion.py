"""The diffusion process and its training (section 3.2). Images are in [-1, 1], times in [0, 1]."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from diffdiv_tf.settings import DiffDivConfig
from diffdiv_tf.unet import build_unet
from shortcut_core.base.randomness import derive_seed, generator
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.dataset import Split
from shortcut_core.data.splits.carving import sample
from shortcut_core.runtime.devices import Batch
from shortcut_core.runtime.stages import Stage, Workspace
from shortcut_core.training.checkpoints import save_variables
from shortcut_core.training.loop import History, Training, load_trained
from shortcut_core.training.samplers import Order
from shortcut_core.training.step import ModelLearner

TIME_STEPS = 1000
SNAPSHOT = "denoiser.npz"
_TRAINING_STATE = "training.npz"
_MEAN_IMAGES = 2000


def cosine_schedule(times: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Equation 1's signal rates (alpha) and noise rates (sigma)."""
    return tf.cos(0.5 * math.pi * times), tf.sin(0.5 * math.pi * times)


def diffusion_loss(
    model: Callable[..., tf.Tensor], batch: Batch, weight_cap: float | None
) -> Mapping[str, tf.Tensor]:
    """Equation 3 for each image, as a mean over pixels."""
    signal_rates, noise_rates = cosine_schedule(batch["times"][:, None, None, None])
    noisy = signal_rates * batch["images"] + noise_rates * batch["noise"]
    errors = tf.square(batch["images"] - model([noisy, batch["times"]], training=True))
    weights = tf.minimum(1 + tf.square(signal_rates / noise_rates), weight_cap or math.inf)
    return {"loss": tf.reduce_mean(weights * errors, (1, 2, 3))}


def noising_batch(pixels: np.ndarray, noise_bias: float, rng: np.random.Generator) -> Batch:
    """A training batch: the uint8 images rescaled, each with its own noise and time step."""
    draws = (1 - rng.random(len(pixels))) ** (1 / (1 + noise_bias))
    return {
        "images": pixels / np.float32(127.5) - 1,
        "times": np.float32(np.ceil(draws * TIME_STEPS) / TIME_STEPS),
        "noise": rng.standard_normal(pixels.shape, np.float32),
    }


def diffusion_shape(shape: tuple[int, ...], config: DiffDivConfig) -> tuple[int, ...]:
    """The image shape that the diffusion model works at, which --diffusion_size may reduce."""
    if config.diffusion_size is None or config.diffusion_size >= max(shape[:2]):
        return shape
    return config.diffusion_size, config.diffusion_size, shape[2]


def train_snapshots(
    workspace: Workspace,
    train: Split,
    settings: DiffDivConfig,
    seed: int,
    fidelities: Sequence[int],
) -> dict[int, Stage]:
    """Trains one denoiser, without labels, and saves a snapshot of it at each fidelity.

    A snapshot does not depend on which others were asked for, so runs can share them.
    """
    devices = workspace.devices
    order = Order(len(train), settings.diffusion_batch_size, derive_seed(seed, "diffusion"))
    unit = order.steps_per_epoch if settings.fidelity_unit == "epochs" else 1
    recipe = (settings.unet, order.batch_size, settings.diffusion_learning_rate)
    inputs = (train.fingerprint(), seed, *recipe, settings.weight_cap or 0.0, settings.noise_bias)
    stages = {
        f: workspace.stage(f"diffusion to step {f * unit}", *inputs) for f in sorted(fidelities)
    }
    if all(stage.has(SNAPSHOT) for stage in stages.values()):
        return stages

    def batch_at(step: int) -> Batch:
        pixels = train.images[order.positions(step)]
        return noising_batch(pixels, settings.noise_bias, generator(order.seed, "noise", step))

    mean = sample(train, _MEAN_IMAGES, "mean").images[:].mean(0, np.float32) / 127.5 - 1
    keras.utils.set_random_seed(order.seed)
    with devices.strategy.scope(), devices.training_precision():
        model = build_unet(train.images.shape[1:], settings.unet, mean)
    loss = partial(diffusion_loss, weight_cap=settings.weight_cap)
    config = TrainConfig(learning_rate=settings.diffusion_learning_rate)
    learner = ModelLearner(model, loss, devices, config)
    history: History = []
    for fidelity, stage in stages.items():
        prepare = partial(
            Training,
            learner=learner,
            batch_at=batch_at,
            steps=fidelity * unit,
            period=max(unit, 50),
            result=learner.variables,
            earlier=history,
        )
        history = load_trained(stage, learner.variables, prepare, _TRAINING_STATE)
        if not stage.has(SNAPSHOT):
            with stage.writing(SNAPSHOT) as scratch:
                save_variables(scratch, model.weights, history)
    return stages
