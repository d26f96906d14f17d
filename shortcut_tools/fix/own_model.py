"""Takes a user's model as the baseline, and as the start of its own repair."""

import dataclasses
import time
from dataclasses import dataclass
from typing import Any

from shortcut_core.base.errors import UserError
from shortcut_core.data.dataset import Dataset
from shortcut_core.encoders.features import Encoder
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.method import Method
from shortcut_core.methods.trial import Trial
from shortcut_core.models.cost import network_cost
from shortcut_core.models.loaders.adapter import own_copy
from shortcut_core.runs.launch import Call
from shortcut_core.runs.lifecycle import Inputs, load_inputs
from shortcut_core.runs.users_model import UsersModel, open_users_model
from shortcut_core.runtime.devices import open_devices
from shortcut_core.training.network import Network
from shortcut_tools.audit.run import audit_features
from shortcut_tools.fix.settings import FixSettings

_SMALL_FLOPS = 3e8  # For one image. Such a network trains in minutes on a CPU.
_FINETUNING_RATE = 0.02


@dataclass(frozen=True)
class OwnModelInputs(Inputs):
    """A run whose every model starts as the user's.

    Attributes:
      network: Makes copies of the model.
      is_small: Whether it is quick to train whole.
      features: A pretrained backbone for the audit alone, as `shortcut audit` would choose it.
    """

    network: Network
    is_small: bool
    features: Encoder | None

    def network_for(self, dataset: Dataset) -> Network:
        return self.network


def _fit_original(trial: Trial) -> Fitted:
    network, devices = trial.network, trial.devices
    with devices.strategy.scope():
        model = network.build(0)
    predictor = network.predictor(model, trial.dataset.classes, devices)
    return Fitted(predictor, f"original-{network.identity}", lambda: network.build(0))


ORIGINAL = Method("baseline", "The user's model, as it is.", _fit_original, workloads=lambda *_: [])


def load_own_model(call: Call[FixSettings], source: Any) -> tuple[Inputs, UsersModel]:
    """Opens a model in any form that `open_model` takes, with the data on the model's terms.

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
    is_small = network_cost(model).flops < _SMALL_FLOPS
    if not is_small and "backbone_rate" not in call.chosen:
        settings = dataclasses.replace(settings, backbone_rate=_FINETUNING_RATE)
    network = Network(lambda: own_copy(model), opened.fingerprint)
    is_small = is_small and bool(model.trainable_variables)
    features = audit_features(settings.backbone, opened.dataset, devices, settings)
    inputs = OwnModelInputs(
        settings, devices, opened.dataset, None, started, network, is_small, features
    )
    return inputs, users
