"""The search for features (sections 3.1 and 3.7): train, find dominant pixels, suppress, repeat."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from divine_tf.dominance import dominance_map
from divine_tf.settings import DivineConfig
from divine_tf.suppression import dense_map, pixel_count, suppress, suppressed_rows
from shortcut_core.base.progress import bar, say
from shortcut_core.base.rows import ComputedRows, Rows, prefetched, slices
from shortcut_core.data.dataset import Split
from shortcut_core.methods.fitted import Fitted
from shortcut_core.methods.registry import BASELINE
from shortcut_core.methods.trial import Trial
from shortcut_core.models.inference import inference_batch_size, unit_range
from shortcut_core.models.keras_predictor import KerasPredictor


def pixels_per_round(trial: Trial) -> int:
    """k, the number of pixels that each round suppresses in an image."""
    return pixel_count(trial.dataset.image_shape, trial.config(DivineConfig).suppress_percent)


@dataclass(frozen=True)
class Maps:
    """The sparse dominance maps of one split, one for each round so far."""

    count: int
    rounds: tuple[Rows, ...] = ()  # Each has the fields `pixels` [N, k] and `values` [N, k, C].

    def first(self, rounds: int) -> "Maps":
        """The maps of the first `rounds` rounds."""
        return Maps(self.count, self.rounds[:rounds])

    @property
    def pixels(self) -> Rows:
        """Each image's dominant pixels in all the rounds, [N, rounds * k]."""

        def read(asked: np.ndarray) -> np.ndarray:
            found = [stored[asked]["pixels"] for stored in self.rounds]
            return np.concatenate([np.empty((len(asked), 0), np.int32), *found], 1)

        return ComputedRows((self.count, sum(r[:0]["pixels"].shape[1] for r in self.rounds)), read)

    def unified(self, positions: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """Equation 8: the unified maps of some images, [n, H, W, C]."""
        stored = [rows[positions] for rows in self.rounds]
        pixels, values = (
            np.concatenate([s[key] for s in stored], 1) for key in ("pixels", "values")
        )
        return dense_map(pixels, values, shape)


@dataclass(frozen=True)
class Search:
    """What the rounds found."""

    models: Sequence[Fitted]  # The first is the baseline.
    validation_accuracies: Sequence[float]
    accepted: int  # How many rounds' maps the unified model is trained on.
    reason: str
    maps: Maps  # Of the training images.
    key: str  # A cache key for the maps.


def accepted_rounds(accuracies: Sequence[float], stop_ratio: float) -> tuple[int, str]:
    """Section 3.7: rounds count until one falls under `stop_ratio` of the baseline's accuracy."""
    floor = stop_ratio * accuracies[0]
    for index, accuracy in enumerate(accuracies):
        if accuracy < floor:
            return index, (
                f"The search for dominant pixels stopped at round {index + 1}: its model scored "
                f"{accuracy:.1%} on the original validation images, under {stop_ratio:.0%} of the "
                f"baseline's {accuracies[0]:.1%}."
            )
    return len(accuracies), (
        f"The search for dominant pixels ended at its limit, round {len(accuracies)}. Every "
        f"round's model kept at least {stop_ratio:.0%} of the baseline's validation accuracy."
    )


def _find_maps(
    predictor: KerasPredictor, split: Split, earlier: Maps, count: int, ranking: str
) -> Iterator[np.ndarray]:
    """Yields each image's next map, found with the pixels of earlier rounds suppressed."""
    devices, excluded = predictor.devices, earlier.pixels
    find = devices.rowwise(
        lambda b: dominance_map(
            predictor.model, b["images"], b["labels"], count, b["excluded"], ranking
        )
    )

    def batch(part: slice) -> dict[str, np.ndarray]:
        suppressed = excluded[part]
        images = unit_range(suppress(split.images[part], suppressed))
        return {"images": images, "labels": split.labels[part], "excluded": suppressed}

    record = np.dtype(
        [("pixels", "<i4", (count,)), ("values", "<f4", (count, split.images.shape[3]))]
    )
    parts = slices(len(split), inference_batch_size(split.images.shape[1:]) // 2)
    for rows in bar(prefetched(batch, parts), "dominance maps", len(parts)):
        maps = np.empty(len(rows["labels"]), record)
        with devices.stopwatch.timed("inference"):
            maps["pixels"], maps["values"] = find(rows)
        yield maps


def _mask_key(trial: Trial) -> int | str:
    """The masks' cache key, besides their model: k, and the ranking if it is not the default."""
    count, ranking = pixels_per_round(trial), trial.config(DivineConfig).dominance_ranking
    return count if ranking == DivineConfig.dominance_ranking else f"{count}-{ranking}"


def _with_next_round(trial: Trial, maps: Maps, model: Fitted, split: Split) -> Maps:
    count, ranking = pixels_per_round(trial), trial.config(DivineConfig).dominance_ranking
    stored = trial.workspace.stage_named(model.key).rows(
        f"maps-{_mask_key(trial)}-{split.fingerprint()}.npy",
        lambda: _find_maps(model.keras_predictor, split, maps, count, ranking),
    )
    return Maps(maps.count, (*maps.rounds, stored))


def maps_of(trial: Trial, search: Search, split: Split) -> Maps:
    """The maps of another split, computed round by round with the search's models."""
    maps = Maps(len(split))
    for model in search.models:
        maps = _with_next_round(trial, maps, model, split)
    return maps


def search_features(trial: Trial) -> Search:
    """Runs every round, even past the stopping rule, as each makes a suppressed test set."""
    config, masks = trial.config(DivineConfig), _mask_key(trial)
    train, validation = trial.dataset.splits["train"], trial.dataset.splits["validation"]
    models = [trial.fit(BASELINE)]
    maps = _with_next_round(trial, Maps(len(train)), models[0], train)
    for number in range(2, config.rounds + 1):
        title, images = f"round {number}", suppressed_rows(train.images, maps.pixels)
        models.append(trial.train(title, models[-1].key, masks, stream=title, images=images))
        maps = _with_next_round(trial, maps, models[-1], train)
    accuracies = [m.predictor.accuracy(validation.images, validation.labels) for m in models]
    accepted, reason = accepted_rounds(accuracies, config.stop_ratio)
    say(reason)
    return Search(models, accuracies, accepted, reason, maps, f"{models[-1].key}-{masks}")
