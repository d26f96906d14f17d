"""Compares `fix --model --groups` with one line of group weights in the user's own training loop.

usage: python scripts/benchmarks/own_model.py DATA_DIR RESULTS.json

The user's model is a small CNN that was trained from nothing. Every training, the user's and those
of `fix`, has the same number of steps, batch size and schedule.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

import shortcut_tools
from shortcut_core.base import files
from shortcut_core.data.dataset import Dataset
from shortcut_core.runtime.startup import start_tensorflow
from shortcut_tools.benchmarking.tasks import all_tasks

_TASKS = ("solar_reversed_95", "leaves_reversed_95")
_SEEDS = (3, 4)  # The first three were used in development.
_SIDE = 96
_EPOCHS, _BATCH_SIZE, _RATE = 20, 32, 2e-3


def _users_model(dataset: Dataset, weights: np.ndarray | None, seed: int) -> Any:
    import keras

    from shortcut_core.config.training import TrainConfig
    from shortcut_core.models.architectures import peak_cnn
    from shortcut_core.training.optimizers import Schedule

    keras.utils.set_random_seed(seed)
    train, model = dataset.splits["train"], peak_cnn(dataset.image_shape, len(dataset.classes))
    steps = _EPOCHS * int(np.ceil(len(train) / _BATCH_SIZE))
    schedule = Schedule(TrainConfig(learning_rate=_RATE, schedule="cosine"), steps)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(schedule), loss)
    images = train.images[:] / np.float32(255)
    model.fit(images, train.labels, _BATCH_SIZE, _EPOCHS, verbose=0, sample_weight=weights)
    twin = peak_cnn(dataset.image_shape, len(dataset.classes))  # Without the optimiser.
    twin.set_weights(model.get_weights())
    return twin


def _draw(task: str, root: Path, seed: int) -> dict[str, Any]:
    from shortcut_core.conditions.conditions import Conditions

    problem = all_tasks()[task].draw(root, _SIDE, seed)
    dataset, [column] = problem.dataset, problem.groups
    train, test = (
        Conditions.known(split.attributes[column], split.labels, len(dataset.classes))
        for split in (dataset.splits["train"], dataset.splits["test"])
    )

    def scores(model: Any) -> dict[str, float]:
        logits = model(dataset.splits["test"].images[:] / np.float32(255), training=False)
        groups = np.bincount(test.groups, np.argmax(logits, 1) == test.labels) / test.counts.ravel()
        return {"worst_group": float(groups.min()), "mean_group": float(groups.mean())}

    plain = _users_model(dataset, None, seed)
    settings: dict[str, Any] = {
        "epochs": _EPOCHS,
        "min_steps": 0,
        "batch_size": _BATCH_SIZE,
        "learning_rate": _RATE,
    }
    repair = shortcut_tools.fix(
        dataset,
        plain,
        groups=column,
        seed=seed,
        out=False,
        input_range="unit",
        language_model="none",
        sample_images=60,
        proof_images=30,
        **settings,
    )
    return {
        "task": task,
        "seed": seed,
        "method": repair.results["repair"]["method"],
        "plain": scores(plain),
        "group_weights": scores(_users_model(dataset, train.weights, seed)),
        "fix": scores(repair.load_model("fixed")),
    }


def main(data_dir: str, out: str) -> None:
    """Writes the test scores of each draw."""
    start_tensorflow()
    draws = []
    for seed in _SEEDS:
        for task in _TASKS:
            draws.append(_draw(task, Path(data_dir), seed))
            files.write_json(Path(out), {"image_size": _SIDE, "draws": draws})


if __name__ == "__main__":
    main(*sys.argv[1:])
