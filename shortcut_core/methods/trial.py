"""Trial: one seed of an experiment, in which every method is fitted on equal terms."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import keras
import numpy as np

from shortcut_core.base import files
from shortcut_core.base.randomness import derive_seed
from shortcut_core.base.rows import Rows
from shortcut_core.config.fields import Config
from shortcut_core.config.settings import Settings
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.encoders.head_predictor import HeadPredictor
from shortcut_core.evaluation.groups import find_groups
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.guidance import Guidance
from shortcut_core.runtime.devices import Devices
from shortcut_core.runtime.stages import Stage, Workspace
from shortcut_core.training.classifier import Procedure, train_classifier
from shortcut_core.training.network import Network, stacked

C = TypeVar("C", bound=Config)
T = TypeVar("T")

TRAINER_VERSION = 1
"""Raise it when a change to the trainer alters the weights that the same settings give."""


class Fittable(Protocol):
    """What a Trial needs of a Method."""

    @property
    def version(self) -> int: ...

    @property
    def fit(self) -> "Callable[[Trial], Fitted]": ...


@dataclass(frozen=True)
class Trial:
    """What a method's `fit` is given. It must not read the dataset's test split.

    Attributes:
      settings: The run's flat settings. Read a method's own with `config`.
      dataset: With `train` and `validation` splits.
      network: Makes the models.
      workspace: The run's folder, devices and stages.
      seed: For initial weights, data order and noise.
      groups: The attributes that define groups.
      guidance: What else the user has given, for repairs.
    """

    settings: Settings
    dataset: Dataset
    network: Network
    workspace: Workspace
    seed: int
    groups: Sequence[str] = ()
    guidance: Guidance = field(default_factory=Guidance)
    _version: int = 1  # The version of the method that is being fitted.
    _shared: dict[Any, Any] = field(default_factory=dict)

    @property
    def devices(self) -> Devices:
        """The devices that train and run the models."""
        return self.workspace.devices

    def config(self, kind: type[C]) -> C:
        """The part of the run's settings that the class `kind` declares."""
        return kind.of(self.settings)

    def fit(self, method: Fittable) -> Fitted:
        """Fits a method. One method may ask for another's model: it is trained only once."""
        return method.fit(dataclasses.replace(self, _version=method.version))

    def shared(self, compute: "Callable[[Trial], T]") -> T:
        """`compute(trial)`, done once however many methods ask for it."""
        if compute not in self._shared:
            self._shared[compute] = compute(dataclasses.replace(self, _version=1))
        return self._shared[compute]

    def stage(self, title: str, *inputs: object, version: int = 1) -> Stage:
        """A cached stage, keyed on `inputs` and on everything that methods commonly read.

        That is the training and validation images with their labels and sources, the classes, the
        network, the seed and the training settings. `inputs` must hold whatever else it reads, such
        as the method's own settings, the groups or the guidance.
        """
        splits = [self.dataset.splits[name] for name in ("train", "validation")]
        data = [[s.fingerprint(), hashlib.sha256(s.sources.tobytes()).hexdigest()] for s in splits]
        training = self.config(TrainConfig).stage_key()
        common = [data, self.dataset.classes, self.network.key, self.seed, training]
        return self.stage_of(title, *inputs, files.digest(common), version=version)

    def stage_of(self, title: str, *inputs: object, version: int = 1) -> Stage:
        """A cached stage that is keyed only on `inputs`, so that more runs can share it.

        Like every stage, it is also keyed on the versions of the trainer and of the method.
        """
        versions = (TRAINER_VERSION, self._version)
        return self.workspace.stage(title, *inputs, versions, version=version)

    def on(self, train: Split) -> "Trial":
        """The same trial with other training images."""
        dataset = dataclasses.replace(self.dataset, splits={**self.dataset.splits, "train": train})
        return dataclasses.replace(self, dataset=dataset, _shared={})

    def train(
        self,
        title: str,
        *inputs: object,
        config: TrainConfig | None = None,
        stream: str = "baseline",
        images: Rows | None = None,
        **procedure: Any,
    ) -> Fitted:
        """Trains one model, or loads it if it has been trained already.

        Args:
          title: Names the stage.
          *inputs: JSON values for all that the result depends on, besides the data, the network,
            the seed and `config`.
          config: In place of the run's own training settings.
          stream: Models of one stream share initial weights and data order.
          images: In place of the training split's own images.
          **procedure: The fields of `shortcut_core.training.classifier.Procedure`, such as
            `loss`, `amend` and `sample_weights`.
        """
        config = TrainConfig.of(config or self.settings)
        train, validation = self.dataset.splits["train"], self.dataset.splits["validation"]
        if config.keep_best == "worst_group_accuracy" and "validation_groups" not in procedure:
            procedure["validation_groups"] = self.validation_groups()
            inputs += (list(self.groups), self.settings.min_group_size)
        if (outputs := len(self.dataset.classes)) > train.labels.max() + 1:
            inputs += (outputs,)  # The labels do not reveal a last class with no training image.
        common = (train.fingerprint(), validation.fingerprint(), self.network.key, self.seed)
        stage = self.stage_of(title, *common, config.stage_key(), stream, *inputs)
        if images is not None:
            train = dataclasses.replace(train, images=images)
        seed = derive_seed(self.seed, stream)
        model, history = train_classifier(
            stage, self.network, config, seed, train, validation, Procedure(**procedure)
        )
        return Fitted(
            self.network.predictor(model, self.dataset.classes, self.devices),
            stage.key,
            lambda: self.network.classifier(self.network.copy(model)),
            history,
        )

    def ensemble(self, members: Sequence[Fitted]) -> Fitted:
        """Joins models from `train` into one, which averages their probabilities."""

        def joined() -> keras.Model:
            return stacked([self.network.copy(trained_part(member)) for member in members])

        with self.devices.strategy.scope():
            model = joined()
        return Fitted(
            self.network.predictor(model, self.dataset.classes, self.devices),
            "+".join(member.key for member in members),
            lambda: self.network.classifier(joined()),
        )

    def validation_groups(self) -> np.ndarray:
        """Whether each validation image is in each group that is large enough, [groups, N]."""
        split = self.dataset.splits["validation"]
        groups = find_groups(split, self.groups, self.dataset.classes)
        counted = [g for g in groups if len(g.members) >= self.settings.min_group_size]
        return np.array([np.isin(np.arange(len(split)), g.members) for g in counted], bool)


def trained_part(fitted: Fitted) -> keras.Model:
    """The model that `Trial.train` trained: the classifier, or its head over a frozen backbone."""
    predictor = fitted.keras_predictor
    return predictor.head if isinstance(predictor, HeadPredictor) else predictor.model
