"""Takes a user's model as the baseline, and as the start of its own repair."""

import dataclasses
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say
from shortcut_core.data.dataset import Dataset
from shortcut_core.encoders.features import Encoder
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.method import Method
from shortcut_core.methods.trial import Trial
from shortcut_core.models.cost import LARGE_BACKBONE_RATE, SMALL_FLOPS, network_cost
from shortcut_core.models.identity import layers_digest
from shortcut_core.models.loaders.adapter import own_copy, probe_images
from shortcut_core.models.loaders.drop_in import imitator
from shortcut_core.models.loaders.loading import OpenedModel
from shortcut_core.models.loaders.user_model import load_user_model
from shortcut_core.runs.export import Form
from shortcut_core.runs.launch import Call
from shortcut_core.runs.lifecycle import Inputs, load_inputs
from shortcut_core.runs.results import DROP_IN
from shortcut_core.runs.users_model import UsersModel, open_users_model
from shortcut_core.runtime.devices import open_devices
from shortcut_core.training.network import Network
from shortcut_tools.auditing.run import audit_features
from shortcut_tools.fixing.settings import FixSettings


@dataclass(frozen=True)
class OwnModelInputs(Inputs):
    """A run whose every model starts as the user's.

    Attributes:
      network: Makes copies of the model.
      is_small: Whether it is quick to train whole.
      features: A pretrained backbone for the audit alone, as `shortcut audit` would choose it.
      drop_in: Gives a repaired model the input and output of the user's, where that is possible.
    """

    network: Network
    is_small: bool
    features: Encoder | None
    drop_in: Form | None

    def network_for(self, dataset: Dataset) -> Network:
        return self.network

    def other_forms(self, name: str) -> Mapping[str, Form]:
        return {DROP_IN: self.drop_in} if self.drop_in and name != ORIGINAL.name else {}


def _fit_original(trial: Trial) -> Fitted:
    network, devices = trial.network, trial.devices
    with devices.strategy.scope():
        model = network.build(0)
    predictor = network.predictor(model, trial.dataset.classes, devices)
    return Fitted(predictor, f"original-{network.identity}", lambda: network.build(0))


ORIGINAL = Method("baseline", "The user's model, as it is.", _fit_original, workloads=lambda *_: [])


def _drop_in(original: keras.Model, opened: OpenedModel) -> Form | None:
    form = imitator(original, opened.scaling, probe_images(opened.dataset.splits["train"]))
    if form:
        say(f"models/fixed/{DROP_IN} will have your model's input and output: deploy that file.")
    else:
        say(
            "Your model has several outputs, so the repaired one cannot take its place as it is. "
            "models/fixed/model.keras will take images in [0, 1] and give logits."
        )
    return form


def load_own_model(call: Call[FixSettings], source: Any) -> tuple[Inputs, UsersModel]:
    """Opens a model in any form that `open_model` takes, and reads the data at its input size.

    Only a Keras model can be trained. For any other, the run trains new ones to compare with it.
    """
    started, settings = time.monotonic(), call.settings
    if settings.pretrained or call.builder or "network" in call.chosen:
        raise UserError("--model is itself repaired. Leave out --pretrained and --network.")
    devices = open_devices(settings)
    users = open_users_model(call, source, devices.unreplicated())
    opened, model = users.opened, users.opened.keras_model
    if opened.doubt:
        raise UserError(opened.doubt)
    if model is None:
        return load_inputs(call, Inputs(settings, devices, opened.dataset, None, started)), users
    if len(model.output_shape) != 2:
        raise UserError("An ensemble cannot be repaired. Give one model, or leave out --model.")
    is_small = network_cost(model).flops < SMALL_FLOPS
    if not is_small and "backbone_rate" not in call.chosen:
        settings = dataclasses.replace(settings, backbone_rate=LARGE_BACKBONE_RATE)
    # Opening the model took off its last activation, so it is loaded again as the user has it.
    original = load_user_model(source, devices.unreplicated())
    assert isinstance(original.model, keras.Model)
    identity = f"{opened.fingerprint}.{layers_digest(original.model)}"
    network = Network(lambda: own_copy(model), identity)
    drop_in = None if original.exported else _drop_in(original.model, opened)
    is_small = is_small and bool(model.trainable_variables)
    features = audit_features(settings.backbone, opened.dataset, devices, settings)
    inputs = OwnModelInputs(
        settings, devices, opened.dataset, None, started, network, is_small, features, drop_in
    )
    return inputs, users
