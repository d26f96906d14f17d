"""How much training each of DIVINE's methods needs, for the estimate of time and memory."""

import dataclasses

from divine_tf.methods import unified_config
from divine_tf.settings import DivineConfig
from shortcut_core.config.fields import Config
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.dataset import Dataset
from shortcut_core.training.budget import FORWARD_PASS, Workload, classifier_workload
from shortcut_core.training.network import Network

# Costs, in units of an ordinary training step.
_SECOND_ORDER_STEP = 2.0
_PLUS_STEP = 3 + 2 * FORWARD_PASS


def _plain(
    names: list[str], settings: Config, dataset: Dataset, network: Network
) -> list[Workload]:
    config = TrainConfig.of(settings)
    return [w for name in names for w in classifier_workload(name, config, dataset, network)]


def search(settings: Config, dataset: Dataset, network: Network) -> list[Workload]:
    """A plain model for each round, and one pass of input gradients for its maps."""
    rounds = DivineConfig.of(settings).rounds
    passes = dataclasses.replace(TrainConfig.of(settings), epochs=rounds, min_steps=0)
    names = ["baseline", *(f"round {n}" for n in range(2, rounds + 1))]
    return _plain(names, settings, dataset, network) + classifier_workload(
        "maps", passes, dataset, network, step_cost=2 * FORWARD_PASS, through_frozen=True
    )


def divine(settings: Config, dataset: Dataset, network: Network) -> list[Workload]:
    """The search, then the unified model."""
    return search(settings, dataset, network) + classifier_workload(
        "divine",
        unified_config(settings),
        dataset,
        network,
        _SECOND_ORDER_STEP,
        through_frozen=True,
    )


def jacobian(settings: Config, dataset: Dataset, network: Network) -> list[Workload]:
    """One training with second derivatives."""
    config = TrainConfig.of(settings)
    return classifier_workload(
        "jacobian", config, dataset, network, _SECOND_ORDER_STEP, through_frozen=True
    )


def random(settings: Config, dataset: Dataset, network: Network) -> list[Workload]:
    """One plain training on pixels."""
    config = TrainConfig.of(settings)
    return classifier_workload("random", config, dataset, network, needs_pixels=True)


def ensemble(settings: Config, dataset: Dataset, network: Network) -> list[Workload]:
    """The baseline, and the other members."""
    others = [f"member {n}" for n in range(1, DivineConfig.of(settings).ensemble_size)]
    return _plain(["baseline", *others], settings, dataset, network)


def divine_plus(settings: Config, dataset: Dataset, network: Network) -> list[Workload]:
    """One training on three views, after a pass of input gradients."""
    config, cost = TrainConfig.of(settings), 5 if network.encoder else _PLUS_STEP
    return classifier_workload("divine_plus", config, dataset, network, cost, needs_pixels=True)
