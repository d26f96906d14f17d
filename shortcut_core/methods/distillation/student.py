"""The small network of --deploy, and how it learns from a repaired model."""

import dataclasses
from dataclasses import dataclass

import keras
import numpy as np
from keras import layers

from shortcut_core.base.errors import UserError
from shortcut_core.config.settings import RunSettings
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.cache import cache_folder
from shortcut_core.data.dataset import Dataset
from shortcut_core.encoders.backbones import open_backbone
from shortcut_core.encoders.features import Encoder
from shortcut_core.methods.distillation.last_layer import (
    distil_head,
    pseudo_labelled_head,
    standardizing_scales,
)
from shortcut_core.methods.distillation.middle_layers import layer_widths, with_middle_layers
from shortcut_core.methods.distillation.settings import OWN_MODEL_STEPS, DeployConfig
from shortcut_core.methods.distillation.transfer_set import TransferSet, transfer_set
from shortcut_core.methods.distillation.whole_network import distil_network
from shortcut_core.methods.fitted import Fitted, HeldOut
from shortcut_core.methods.fix.case import Case
from shortcut_core.methods.head import Head
from shortcut_core.methods.trial import Trial
from shortcut_core.models.architectures import freeze_batch_norms
from shortcut_core.models.cost import LARGE_BACKBONE_RATE, SMALL_FLOPS, network_cost
from shortcut_core.models.keras_predictor import on_backbone
from shortcut_core.models.loaders.model_paths import keras_file
from shortcut_core.runtime.devices import Devices
from shortcut_core.training.budget import Workload
from shortcut_core.training.network import Network

VERSION = 2
"""Raise it when the same teacher and images would give another student."""
_BATCH_SIZE = 32
_RATE = 2e-3
_PRETRAINED_RATE = 2e-5  # A pretrained network starts from a head that already fits.


@dataclass(frozen=True)
class Taught:
    """A trained student.

    Attributes:
      model: The network.
      left_out: The labelled training images, and the logits of each as if it had been left out.
        None after fine-tuning, which would have to be repeated to give them.
    """

    model: Fitted
    left_out: HeldOut | None = None


class Student:
    """The network that --deploy names. Opening it downloads or checks it, before any training.

    Attributes:
      identity: Changes when its architecture or its first weights do.
      is_pretrained: False for a user's own Keras file, which may be untrained.
      steps: Of fine-tuning.
    """

    def __init__(self, settings: RunSettings, dataset: Dataset, devices: Devices) -> None:
        config = DeployConfig.of(settings)
        try:
            backbone = open_backbone(config.deploy, dataset.image_shape, dataset=dataset)
        except UserError as error:
            raise UserError(f"--deploy={config.deploy} cannot be used. {error}") from None
        self.is_pretrained = keras_file(config.deploy) is None
        self._backbone = with_middle_layers(backbone) if self.is_pretrained else backbone
        self._encoder = Encoder(self._backbone, devices, cache_folder(settings))
        self._classes = len(dataset.classes)
        self.identity, self.steps = self._backbone.identity, config.deploy_steps or 0
        if config.deploy_steps is None and not self.is_pretrained:
            self.steps = OWN_MODEL_STEPS
        with devices.strategy.scope():
            self._encoder.models()  # A network that does not take these images fails here.

    def workloads(self) -> list[Workload]:
        """Its fine-tuning, for the estimate of time and memory."""
        work = Workload(
            "small", self._with_new_head, _BATCH_SIZE, self.steps, kept_images=_BATCH_SIZE
        )
        return [work] if self.steps else []

    def learn(self, trial: Trial, teacher: Fitted, case: Case | None) -> Taught:
        """Trains it. `case` is the shortcut that the teacher was repaired for, if there is one."""
        transfer = transfer_set(trial, teacher.predictor.logits, case)
        if self.steps and not self.is_pretrained:
            return Taught(self._train_own_model(trial, transfer))
        features = self._encoder.pooled(transfer.split.images)
        widths = layer_widths(self._encoder.models().pooled)
        mean, scale = features.mean(0), standardizing_scales(features, widths)
        features = (features - mean) * scale
        if case and _rests_on_names_alone(case):
            # Classes that have everyday names are objects, which the last layer describes best.
            head, held_out = pseudo_labelled_head(features, transfer, widths[0], trial.seed)
        else:
            head, held_out = distil_head(features, transfer)
        inputs = (teacher.key, self.identity, transfer.split.fingerprint())
        key = trial.stage_of("student", *inputs, version=VERSION).key
        network = Network(lambda: _head_model(head, mean, scale), key, self._encoder)
        if self.steps:
            return Taught(self._fine_tune(trial, transfer, network))
        with trial.devices.strategy.scope():
            predictor = network.predictor(network.make(), trial.dataset.classes, trial.devices)
        model = Fitted(predictor, key, lambda: network.classifier(network.make()))
        labelled = np.arange(len(transfer.training.labels))
        return Taught(model, HeldOut(transfer.split.take(labelled), held_out[labelled]))

    def _training(self, rate: float, backbone_share: float = 1.0) -> TrainConfig:
        return TrainConfig(
            epochs=1,
            min_steps=self.steps,
            batch_size=_BATCH_SIZE,
            learning_rate=rate,
            backbone_rate=backbone_share,
            schedule="cosine",
        )

    def _fine_tune(self, trial: Trial, transfer: TransferSet, start: Network) -> Fitted:
        def make() -> keras.Model:
            body = self._backbone.build().pooled
            freeze_batch_norms(body)
            return on_backbone(body, start.make())

        whole = dataclasses.replace(trial, network=Network(make, start.identity))
        return distil_network(whole, transfer, self._training(_PRETRAINED_RATE))

    def _with_new_head(self) -> keras.Model:
        body = self._backbone.build().pooled
        return keras.Model(body.inputs[0], layers.Dense(self._classes)(body.outputs[0]))

    def _train_own_model(self, trial: Trial, transfer: TransferSet) -> Fitted:
        """A large model is taken to be pretrained, so all but its last layer learn slowly."""
        is_small = network_cost(self._encoder.models().pooled).flops < SMALL_FLOPS
        config = self._training(_RATE, 1.0 if is_small else LARGE_BACKBONE_RATE)
        network = Network(self._with_new_head, f"{self.identity} with a new head")
        return distil_network(dataclasses.replace(trial, network=network), transfer, config)


def _rests_on_names_alone(case: Case) -> bool:
    """Whether only the class names, and no real or edited training image, oppose the shortcut."""
    has_images = case.can_swap or case.targets[0].suspect.misleads_linear_head
    return case.evidence == "names" and not has_images


def _head_model(head: Head, mean: np.ndarray, scale: np.ndarray) -> keras.Model:
    features, dense = keras.Input(mean.shape), layers.Dense(len(head.bias))
    logits = dense(layers.Rescaling(scale.tolist(), (-mean * scale).tolist())(features))
    dense.set_weights([head.weights, head.bias])
    return keras.Model(features, logits)
