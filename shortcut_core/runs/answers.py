"""What each model answered for each held-out image, and predictions.csv."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shortcut_core.data.dataset import Dataset, Split
from shortcut_core.report.cells import as_text


@dataclass(frozen=True)
class Answers:
    """A model's probabilities, [N, classes], on the validation split and on the scored split."""

    validation: np.ndarray
    scored: np.ndarray


def write_answers(
    path: Path, answers: Mapping[str, Answers], dataset: Dataset, scored: Split, scored_name: str
) -> None:
    """Writes a row for each model and image. An image without a file is named as in test[12]."""
    classes = [as_text(name) for name in dataset.classes]
    header = ["path", "split", "label", "model", "answer", "probability"]
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        table = csv.writer(file)
        table.writerow([*header, *(f"probability of {name}" for name in dataset.classes)])
        for model, own in answers.items():
            parts = {"validation": (dataset.splits["validation"], own.validation)}
            parts[scored_name] = (scored, own.scored)
            for name, (split, probabilities) in parts.items():
                for index, row in enumerate(np.round(probabilities.astype(np.float64), 6)):
                    image = f"{name}[{index}]" if split.names is None else split.names[index]
                    label, answer = classes[split.labels[index]], probabilities[index].argmax()
                    cells = [as_text(image), name, label, model, classes[answer], row[answer]]
                    table.writerow([*cells, *row.tolist()])
