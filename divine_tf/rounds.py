"""The search for features (sections 3.1 and 3.7): train, find dominant pixels, suppress, repeat."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from divine_tf.dominance import dominance_map
from divine_tf.settings import DivineSettings
from divine_tf.suppression import dense_map, pixel_count, suppress, suppressed_rows
from shortcut_core.config import TrainConfig
from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.models.inference import inference_batch_size, unit_range
from shortcut_core.models.source import Network
from shortcut_core.progress import bar, say
from shortcut_core.randomness import derive_seed
from shortcut_core.rows import ComputedRows, Rows, prefetched, slices
from shortcut_core.stages import Stage, Workspace
from shortcut_core.training.classifier import Classifier, train_classifier


@dataclass(frozen=True)
class Trial:
    """One seed of an experiment."""

    settings: DivineSettings
    dataset: Dataset
    network: Network
    workspace: Workspace
    seed: int

    @property
    def test(self) -> Split:
        return self.dataset.splits[self.settings.evaluate_on]

    @property
    def pixels_a_round(self) -> int:
        return pixel_count(self.dataset.image_shape, self.settings.suppress_percent)

    def train(
        self,
        title: str,
        *inputs: object,
        stream: str = "baseline",
        config: TrainConfig | None = None,
        images: Rows | None = None,
        **loss_and_amendment: Any,
    ) -> tuple[Classifier, Stage]:
        """Every model trains here. Those of one `stream` share initial weights and data order."""
        config = config or TrainConfig.of(self.settings)
        train, validation = self.dataset.splits["train"], self.dataset.splits["validation"]
        common = (train.fingerprint(), validation.fingerprint(), self.network.identity, self.seed)
        stage = self.workspace.stage(title, *common, config.stage_key(), stream, *inputs)
        train = dataclasses.replace(train, images=train.images if images is None else images)
        seed = derive_seed(self.seed, stream)
        return train_classifier(
            stage, self.network, config, seed, train, validation, **loss_and_amendment
        ), stage


@dataclass(frozen=True)
class Maps:
    """The sparse dominance maps of one split, from none or more rounds."""

    count: int
    rounds: tuple[Rows, ...] = ()  # Each has the fields `pixels` [N, k] and `values` [N, k, C].

    def first(self, rounds: int) -> "Maps":
        return Maps(self.count, self.rounds[:rounds])

    @property
    def pixels(self) -> Rows:
        def read(asked: np.ndarray) -> np.ndarray:
            found = [stored[asked]["pixels"] for stored in self.rounds]
            return np.concatenate([np.empty((len(asked), 0), np.int32), *found], 1)

        return ComputedRows((self.count, sum(r[:0]["pixels"].shape[1] for r in self.rounds)), read)

    def unified(self, positions: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        stored = [rows[positions] for rows in self.rounds]
        pixels, values = (
            np.concatenate([s[key] for s in stored], 1) for key in ("pixels", "values")
        )
        return dense_map(pixels, values, shape)


@dataclass(frozen=True)
class Search:
    models: Sequence[Classifier]  # The first is the baseline.
    stages: Sequence[Stage]
    validation_accuracies: Sequence[float]
    accepted: int  # How many rounds give the unified model a map.
    reason: str
    maps: Mapping[str, Maps]  # For `train` and `test`.
    key: str  # Changes when the maps do.


def accepted_rounds(accuracies: Sequence[float], stop_ratio: float) -> tuple[int, str]:
    """Section 3.7: rounds count until one falls under `stop_ratio` of the baseline's accuracy."""
    floor = stop_ratio * accuracies[0]
    for index, accuracy in enumerate(accuracies):
        if accuracy < floor:
            return index, (
                f"The search stopped at round {index + 1}: its model scored {accuracy:.1%} on the "
                f"original validation images, under {stop_ratio:.0%} of the baseline's "
                f"{accuracies[0]:.1%}."
            )
    return len(accuracies), (
        f"The search ended at its limit, round {len(accuracies)}: every round's model kept "
        f"{stop_ratio:.0%} of the baseline's validation accuracy."
    )


def _find_maps(
    classifier: Classifier, split: Split, earlier: Maps, count: int
) -> Iterator[np.ndarray]:
    """Yields each image's next map, found with the pixels of earlier rounds suppressed."""
    workspace, excluded = classifier.workspace, earlier.pixels
    find = workspace.devices.rowwise(
        lambda b: dominance_map(classifier.model, b["images"], b["labels"], count, b["excluded"])
    )

    def batch(part: slice) -> dict[str, np.ndarray]:
        gone = excluded[part]
        images = unit_range(suppress(split.images[part], gone))
        return {"images": images, "labels": split.labels[part], "excluded": gone}

    record = np.dtype(
        [("pixels", "<i4", (count,)), ("values", "<f4", (count, split.images.shape[3]))]
    )
    parts = slices(len(split), inference_batch_size(split.images.shape[1:]) // 2)
    for rows in bar(prefetched(batch, parts), "dominance maps", len(parts)):
        maps = np.empty(len(rows["labels"]), record)
        with workspace.devices.stopwatch.timed("inference"):
            maps["pixels"], maps["values"] = find(rows)
        yield maps


def _with_next_round(maps: Maps, stage: Stage, model: Classifier, split: Split, count: int) -> Maps:
    name = f"maps-{count}-{split.fingerprint()}.npy"
    stored = stage.rows(name, lambda: _find_maps(model, split, maps, count))
    return Maps(maps.count, (*maps.rounds, stored))


def search_features(trial: Trial) -> Search:
    """Runs every round, even past the stopping rule, as each makes a suppressed test set."""
    splits = {"train": trial.dataset.splits["train"], "test": trial.test}
    validation, count = trial.dataset.splits["validation"], trial.pixels_a_round
    maps = {name: Maps(len(split)) for name, split in splits.items()}
    models: list[Classifier] = []
    stages: list[Stage] = []
    for index in range(trial.settings.rounds):
        if index == 0:
            model, stage = trial.train("baseline")
        else:
            title = f"round {index + 1}"
            images = suppressed_rows(splits["train"].images, maps["train"].pixels)
            model, stage = trial.train(title, stages[-1].key, count, stream=title, images=images)
        maps = {k: _with_next_round(maps[k], stage, model, splits[k], count) for k in splits}
        models.append(model)
        stages.append(stage)
    accuracies = [model.accuracy(validation.images, validation.labels) for model in models]
    accepted, reason = accepted_rounds(accuracies, trial.settings.stop_ratio)
    say(reason)
    return Search(models, stages, accuracies, accepted, reason, maps, f"{stages[-1].key}-{count}")
