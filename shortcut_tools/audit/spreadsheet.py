"""findings.csv: one row for each image, with its measures."""

import csv
from pathlib import Path

import numpy as np

from shortcut_core.audit.data import DataAudit
from shortcut_core.report.cells import as_text


def _columns(audit: DataAudit) -> dict[str, np.ndarray]:
    """Each column, [N], with NaN for the images that were not measured."""
    columns: dict[str, np.ndarray] = {}

    def add(name: str, positions: np.ndarray, values: np.ndarray) -> None:
        column = columns.setdefault(name, np.full(len(audit.everything), np.nan, np.float32))
        column[positions] = np.fmax(column[positions], values[: len(positions)])

    found = [d for d in audit.detections if d.finding.status == "found"]
    for detection in found:
        add(f"has_{detection.finding.cue}", detection.positions, detection.carriers)
    for detection in audit.measured:
        reading, cue = detection.reading, detection.finding.cue
        if reading.about is not None and not any(detection is one for one in found):
            continue  # One of many searches, which came to nothing.
        if reading.embedding is not None:
            for rule in detection.rules[:20]:
                add(f"{cue}.like_{audit.classes[rule.label]}", detection.positions, rule.scores)
            continue
        telling = {rule.column for rule in detection.rules if detection.finding.status == "found"}
        for index, measure in enumerate(reading.measures):
            # A column for every camera and every size would bury the rest.
            if "=" not in measure.name or index in telling:
                add(f"{cue}.{measure.name}", detection.positions, reading.values[:, index])
    return columns


def write_findings(path: Path, audit: DataAudit) -> None:
    """Writes the table. A cell is empty where its image was not in the sample."""
    columns, images = _columns(audit), audit.everything
    assert images.names is not None
    has_copies = np.bincount(audit.copies)[audit.copies] > 1
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label", "split", "copies", *columns])
        for index, name in enumerate(images.names):
            values = (column[index] for column in columns.values())
            writer.writerow(
                [
                    as_text(str(name)),
                    as_text(audit.classes[images.labels[index]]),
                    audit.splits[index],
                    audit.copies[index] if has_copies[index] else "",
                    *("" if np.isnan(value) else f"{value:.5g}" for value in values),
                ]
            )
