"""Where a run's classifiers come from: a named network, a pretrained file or a user's function."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import keras

from shortcut_core import files
from shortcut_core.data.dataset import Dataset
from shortcut_core.errors import UserError
from shortcut_core.models import adapter
from shortcut_core.models.architectures import BUILDERS, Builder, all_layers
from shortcut_core.settings import Settings


@dataclass(frozen=True)
class Network:
    """Makes classifiers of one architecture. `identity` changes when the architecture does."""

    make: Callable[[], keras.Model]
    identity: str

    def build(self, seed: int) -> keras.Model:
        keras.utils.set_random_seed(seed)
        return self.make()


def required_shape(settings: Settings) -> tuple[int, ...] | None:
    """The image shape that --pretrained imposes, if any."""
    if not settings.pretrained:
        return None
    return adapter.input_shape(adapter.load_model(Path(settings.pretrained).expanduser()))


def choose_network(settings: Settings, dataset: Dataset, builder: Builder | None) -> Network:
    shape, classes = dataset.image_shape, len(dataset.classes)
    if builder is None and not settings.pretrained:
        return Network(lambda: BUILDERS[settings.network](shape, classes), settings.network)
    if builder is not None and settings.pretrained:
        raise UserError("Give either a function that builds the network or `pretrained`, not both.")
    data = adapter.probe_images(dataset.splits["train"])
    input_range = "unit" if settings.input_range == "auto" else settings.input_range
    if builder is None:
        path = Path(settings.pretrained).expanduser()
        model = adapter.load_model(path)
        fits = adapter.gives_classes(model, classes)
        if settings.input_range == "auto" and fits:
            input_range = adapter.detect_input_range(model, dataset.splits["validation"])

        def builder(_: tuple[int, ...], classes: int) -> keras.Model:
            fresh = adapter.load_model(path)
            keep = fits and settings.keeps_pretrained_head
            return fresh if keep else adapter.with_new_head(fresh, classes)

    def make() -> keras.Model:
        return adapter.adapt(builder(shape, classes), shape, input_range, data)

    example = Network(make, "").build(0)
    if example.output_shape[1:] != (classes,):
        raise UserError(
            f"The network gives {example.output_shape}. It must give (None, {classes})."
        )
    return Network(make, fingerprint(example))


def fingerprint(model: keras.Model) -> str:
    """Covers a model's layers, their plain options and its weights, but not its layers' names."""
    weights = hashlib.sha256()
    for variable in model.weights:
        weights.update(variable.numpy().tobytes())

    def options(layer: keras.Layer) -> list[object]:
        config = layer.get_config() if type(layer).__module__.startswith("keras") else {}
        plain = {k: v for k, v in config.items() if isinstance(v, int | float | str | tuple)}
        return [type(layer).__name__, plain | {"name": ""}]

    leaves = [layer for layer in all_layers(model) if not isinstance(layer, keras.Model)]
    return files.digest(weights.hexdigest(), [options(layer) for layer in leaves])
