"""The two ways to repair a model: a new last layer, or training with the cues swapped."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from shortcut_core.audit.detection import Detection
from shortcut_core.base.progress import say
from shortcut_core.base.randomness import derive_seed, generator
from shortcut_core.config.training import TrainConfig
from shortcut_core.cues.cue import Swap
from shortcut_core.data.dataset import Split
from shortcut_core.data.images.pixels import to_bytes
from shortcut_core.methods.last_layer import Head, LastLayer
from shortcut_core.methods.method import Fitted
from shortcut_core.methods.trial import Trial
from shortcut_core.models.inference import unit_range
from shortcut_core.runtime.devices import Batch
from shortcut_core.training.classifier import Seeds
from shortcut_tools.repair.exceptions import Weighted
from shortcut_tools.repair.head_search import search_heads
from shortcut_tools.repair.settings import RepairConfig
from shortcut_tools.repair.steady_head import Swapped
from shortcut_tools.repair.swapping import FINE_MARKS, Donors

_FEWEST_SWAPS = 0.3  # For one cue, as a share of --repair_swaps.
_SWAPS_A_CLASS = 4
_FEWEST_JUDGES = 8
_JUDGED_COST = 0.01


def _evenly(split: Split, count: int, seed: int) -> np.ndarray:
    """The positions of `count` images, taken from the classes in turn."""
    rng, turn = generator("hosts", seed), np.empty(len(split))
    for label in np.unique(split.labels):
        members = split.labels == label
        turn[members] = rng.permutation(members.sum())
    return np.sort(np.argsort(turn, kind="stable")[:count])


def _swapped_features(
    trial: Trial, layer: LastLayer, targets: Sequence[Detection]
) -> list[Swapped]:
    train, total = trial.dataset.splits["train"], trial.config(RepairConfig).repair_swaps
    moves: list[tuple[Detection, Swap]] = [(t, t.swap) for t in targets if t.swap]
    moves += [(t, FINE_MARKS) for t in targets if t.finding.cue == "quality"]
    swaps = []
    for index, (target, move) in enumerate(moves):
        count = max(total / len(moves), _FEWEST_SWAPS * total)
        count = max(round(count), _SWAPS_A_CLASS * len(trial.dataset.classes))
        seed = derive_seed(trial.seed, "repair", index)
        hosts = _evenly(train, count, seed)
        pairing = Donors(target, len(train)).paired(train.take(hosts), seed, swap=move)
        swaps.append(Swapped(hosts, pairing.donor_labels, layer.features(pairing.images)))
    return swaps


def real_images_judge(data: Weighted, targets: Sequence[Detection]) -> bool:
    """Whether the main cue is the background, and enough images have another class's.

    Its swap takes parts of the subject along, so a head can pass it by ignoring real evidence.
    """
    if not targets or (data.exceptions or 0) < _FEWEST_JUDGES:
        return False
    return max(targets, key=lambda target: target.finding.strength).finding.cue == "background"


def judged_cost(data: Weighted, config: RepairConfig, max_cost: float) -> float:
    """A few exceptions are a noisy judge, so they may cost about as many images as they are."""
    if config.max_cost is not None:
        return max_cost
    audited = min(len(data.train), config.sample_images or len(data.train))
    return min(max_cost, _JUDGED_COST + (data.exceptions or 0) / audited)


def refit_head(
    trial: Trial,
    baseline: Fitted,
    data: Weighted,
    targets: Sequence[Detection],
    max_cost: float,
    identity: object,
) -> tuple[Fitted, dict[str, Any]]:
    """The baseline under a new last layer, and the record of the search for it.

    `identity` is a JSON value that changes when `data` or `targets` do.
    """
    layer, stage = LastLayer(trial, baseline), trial.stage("fixed head", baseline.key, identity)

    def compute() -> dict[str, Any]:
        say("Refitting the last layer.")
        features, swaps = (
            layer.features(data.train.images),
            _swapped_features(trial, layer, targets),
        )
        classes = len(trial.dataset.classes)
        # With no limit on the cost, the user has asked for the cue to go, whatever goes with it.
        by_real_images = max_cost < 1 and real_images_judge(data, targets)
        limit = (
            judged_cost(data, trial.config(RepairConfig), max_cost) if by_real_images else max_cost
        )
        with threadpool_limits(1, "blas"):  # Hundreds of small fits, which threads only slow.
            search = search_heads(features, data, swaps, classes, limit, trial.seed, by_real_images)
        return {
            "weights": search.head.weights.tolist(),
            "bias": search.head.bias.tolist(),
            "chosen": [dataclasses.asdict(candidate) for candidate in search.chosen],
            "plain": dataclasses.asdict(search.plain),
        }

    record = stage.json("search.json", compute)
    head = Head(np.array(record.pop("weights")), np.array(record.pop("bias")))
    return layer.replaced(head, stage.key), record


def retrain(trial: Trial, data: Weighted, targets: Sequence[Detection], identity: object) -> Fitted:
    """Trains the whole network, with the cues of a random image given to every image of a batch.

    Were some images left as they are, the network could learn to trust the cue in those.
    """
    donors = trial.dataset.splits["train"].images
    # A cause is swapped after its effects, which would otherwise undo it.
    swaps = [t.swap for t in sorted(targets, key=lambda t: -t.precedence) if t.swap]

    def swap_cues(batch: dict[str, np.ndarray], positions: np.ndarray, seeds: Seeds) -> Batch:
        rng, images = seeds("swap"), to_bytes(255 * batch["images"])
        given = donors[rng.integers(donors.shape[0], size=len(images))]
        for swap in swaps:
            images = swap(images, given, rng)
        return {**batch, "images": unit_range(images)}

    splits = {**trial.dataset.splits, "train": data.train}
    trial = dataclasses.replace(trial, dataset=dataclasses.replace(trial.dataset, splits=splits))
    if swaps:
        # The swaps do most of the work, and a network soon memorises a few heavy images.
        return trial.train("fixed", identity, amend=swap_cues, sample_weights=data.weights**0.5)
    return trial.train(
        "fixed",
        identity,
        config=dataclasses.replace(trial.config(TrainConfig), keep_best="worst_group_accuracy"),
        sample_weights=data.weights,
        validation_groups=np.unique(data.validation_groups)[:, None] == data.validation_groups,
    )
