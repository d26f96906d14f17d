"""Chooses a run's network: a named one, a backbone, a model file or the user's function."""

import dataclasses
import math
from functools import cache
from pathlib import Path

import keras
import numpy as np
from keras import layers

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say
from shortcut_core.config.model import ModelConfig
from shortcut_core.config.settings import Settings
from shortcut_core.data.cache import cache_folder
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.data.splits.carving import sample
from shortcut_core.encoders.as_exported import AsExported
from shortcut_core.encoders.opening import open_encoder
from shortcut_core.models.architectures import BUILDERS, Builder, freeze_batch_norms
from shortcut_core.models.heads import with_new_head
from shortcut_core.models.identity import fingerprint
from shortcut_core.models.keras_predictor import KerasPredictor, on_backbone
from shortcut_core.models.loaders import adapter
from shortcut_core.models.loaders.model_paths import keras_file, stored_classes
from shortcut_core.runtime.devices import Devices
from shortcut_core.training.network import Network

_STATISTICS_IMAGES = 2000
_HEAD_CHECK_IMAGES = 256


def required_shape(config: ModelConfig) -> tuple[int, ...] | None:
    """Returns the image shape that a .keras file in --pretrained or --backbone needs, if any."""
    if config.pretrained:
        return adapter.input_shape(adapter.load_model(Path(config.pretrained).expanduser()))
    path = keras_file(config.backbone or "none")
    return adapter.input_shape(adapter.load_model(path)) if path else None


def choose_network(
    settings: Settings,
    dataset: Dataset,
    builder: Builder | None,
    devices: Devices,
    exported: bool = False,
) -> Network:
    """Returns the network that the settings, or the user's `builder`, ask for.

    With `exported`, its models predict on held-out images exactly as their exports will.
    """
    if builder is not None and (settings.pretrained or settings.uses_backbone):
        raise UserError(
            "Give only one of `pretrained`, `backbone` and a function that builds a model."
        )
    if settings.finetune and not settings.uses_backbone:
        raise UserError(
            "--finetune needs a --backbone. Without one, all of the network's layers are trained "
            "anyway."
        )
    if settings.uses_backbone:
        return _on_backbone(settings, dataset, devices, exported)
    if settings.pretrained:
        return _from_pretrained(settings, dataset, devices)
    if builder is not None:
        return _adapted(builder, dataset, settings.input_range)
    shape, classes = dataset.image_shape, len(dataset.classes)
    return Network(lambda: BUILDERS[settings.network](shape, classes), settings.network)


def _on_backbone(settings: Settings, dataset: Dataset, devices: Devices, exported: bool) -> Network:
    """Returns a linear head on a backbone's features, standardised on the training images."""
    encoder = open_encoder(str(settings.backbone), dataset, settings, devices, settings.input_range)
    backbone = encoder.backbone
    if exported and encoder.in_int8 and not settings.finetune:
        floats = dataclasses.replace(settings, encoder_precision="float32")
        exact = open_encoder(str(settings.backbone), dataset, floats, devices, settings.input_range)
        scored = [dataset.splits["validation"], dataset.splits["test"], *dataset.leaked.values()]
        held_out = Split.joined(scored)
        encoder = AsExported(encoder, exact, held_out, cache_folder(settings))
    classes, train = len(dataset.classes), dataset.splits["train"]

    @cache
    def statistics() -> tuple[np.ndarray, np.ndarray]:
        features = encoder.pooled(sample(train, _STATISTICS_IMAGES, "statistics").images)
        variance = features.var(0, dtype=np.float64)
        if settings.feature_scaling == "shared":
            variance = np.full_like(variance, variance.mean())
        # The floor avoids amplifying a feature that is nearly constant in training.
        return features.mean(0, np.float64), np.sqrt(variance + 0.01 * variance.mean() + 1e-12)

    def head() -> keras.Model:
        mean, deviation = statistics()
        features = keras.Input(mean.shape)
        standard = layers.Rescaling((1 / deviation).tolist(), (-mean / deviation).tolist())
        start = keras.initializers.RandomNormal(stddev=0.25 / math.sqrt(len(mean)))
        logits = layers.Dense(classes, kernel_initializer=start)(standard(features))
        return keras.Model(features, logits)

    def body() -> keras.Model:
        if not settings.finetune:
            return encoder.models().pooled
        model = backbone.build().pooled
        freeze_batch_norms(model)
        for variable in model.trainable_variables:
            # keras-hub derives these from others when it loads a model, so changes would be lost.
            if variable.name == "interpolated_position_embeddings":
                variable.trainable = False
        return model

    def stand_in() -> keras.Model:
        model = body()
        return keras.Model(model.inputs[0], layers.Dense(classes)(model.outputs[0]))

    frozen = "int8 frozen" if encoder.in_int8 else "frozen"
    identity = f"{backbone.identity} {'finetuned' if settings.finetune else frozen}"
    if settings.feature_scaling == "shared":
        identity += ", one scale"
    arithmetic = "" if encoder.identity == backbone.identity else encoder.identity
    network = Network(head, identity, encoder, statistics, stand_in, arithmetic)
    if settings.finetune:
        return dataclasses.replace(network, make=lambda: on_backbone(body(), head()), encoder=None)
    return network


def _from_pretrained(settings: Settings, dataset: Dataset, devices: Devices) -> Network:
    """Keeps the model's head if it is for the data's classes, and otherwise adds a new head."""
    path, validation = Path(settings.pretrained).expanduser(), dataset.splits["validation"]
    model, names = adapter.load_model(path), settings.classes or stored_classes(path)
    input_range = settings.input_range
    fits = len(model.output_shape) == 2 and max(2, model.output_shape[1]) == len(dataset.classes)
    if fits and input_range == "auto" and (not names or tuple(names) == dataset.classes):
        input_range = adapter.detect_input_range(model, validation)
    if fits and names:
        fits = tuple(names) == dataset.classes
    elif fits:
        data = adapter.probe_images(dataset.splits["train"])
        adapted = adapter.adapt(model, dataset.image_shape, input_range, data)
        predictor = KerasPredictor(adapted, dataset.classes, devices.unreplicated())
        fits = _beats_guessing(predictor, dataset.splits["train"])
    keep = fits and settings.keeps_pretrained_head
    if not fits:
        input_range = settings.input_range
        say(f"The outputs of {path.name} are not the data's classes, so it gets a new head.")

    def builder(_: tuple[int, ...], classes: int) -> keras.Model:
        fresh = adapter.load_model(path)
        return fresh if keep else with_new_head(fresh, classes)

    return _adapted(builder, dataset, input_range)


def _beats_guessing(predictor: KerasPredictor, split: Split) -> bool:
    """Returns whether the mean recall is three standard errors above chance."""
    some = sample(split, _HEAD_CHECK_IMAGES, "head")
    right = predictor.logits(some.images).argmax(1) == some.labels
    counts = np.bincount(some.labels)
    recalls = np.bincount(some.labels, right)[counts > 0] / counts[counts > 0]
    chance = 1 / len(predictor.classes)
    error = math.sqrt(chance * (1 - chance) * np.sum(1 / counts[counts > 0])) / len(recalls)
    return bool(recalls.mean() > min(chance + 3 * error, (1 + chance) / 2))


def _adapted(builder: Builder, dataset: Dataset, input_range: str) -> Network:
    shape, classes = dataset.image_shape, len(dataset.classes)
    data = adapter.probe_images(dataset.splits["train"])
    input_range = "unit" if input_range == "auto" else input_range

    def make() -> keras.Model:
        return adapter.adapt(builder(shape, classes), shape, input_range, data)

    example = Network(make, "").build(0)
    if example.output_shape[1:] != (classes,):
        raise UserError(
            f"The network's output has shape {example.output_shape}. It must give (None, "
            f"{classes})."
        )
    return Network(make, fingerprint(example))
