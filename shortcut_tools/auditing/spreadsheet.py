"""findings.csv: one row for each image, with its measures."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from shortcut_core.audit.data import DataAudit
from shortcut_core.config.thresholds import HAS_PHRASE, SAMPLED_IMAGES
from shortcut_core.cues.cue import Precedence
from shortcut_core.report.cells import as_text


def _kind_columns(audit: DataAudit) -> dict[str, np.ndarray]:
    """Each image's kind, from 1, and whether it looks mislabelled. NaN where that is not known.

    Images outside the sample must be encoded, so they get a kind only if they are few.
    """
    if audit.cluster is None:
        return {}
    reading, sampled = audit.cluster.reading, audit.cluster.positions
    assert reading.kinds is not None and reading.remeasure is not None
    kinds, suspects = np.full((2, len(audit.everything)), np.nan, np.float32)
    kinds[sampled] = reading.kinds.conditions.codes + 1
    suspects[sampled] = reading.kinds.looks_mislabelled
    rest = np.flatnonzero(np.isnan(kinds))
    if 0 < len(rest) <= SAMPLED_IMAGES:
        kinds[rest] = reading.remeasure(audit.everything.images[rest]).argmax(1) + 1
    return {"kind": kinds, "looks_mislabelled": suspects}


def _columns(audit: DataAudit) -> dict[str, np.ndarray]:
    """Each column, [N], with NaN for the images that were not measured."""
    columns = _kind_columns(audit)

    def add(name: str, positions: np.ndarray, values: np.ndarray) -> None:
        column = columns.setdefault(name, np.full(len(audit.everything), np.nan, np.float32))
        column[positions] = np.fmax(column[positions], values[: len(positions)])

    found = [d for d in audit.detections if d.is_found]
    for detection in found:
        add(f"has_{detection.finding.cue}", detection.positions, detection.carriers)
    for spill in audit.spills:
        if spill.finding.status == "found" and len(spill.twins):
            add(f"has_{spill.finding.cue}", np.arange(len(spill.twins)), spill.twins >= 0)
    for detection in audit.measured:
        reading, cue = detection.reading, detection.finding.cue
        if reading.about is not None and not any(detection is one for one in found):
            continue  # One of many searches, which came to nothing.
        if reading.precedence == Precedence.KIND:
            continue
        if reading.phrase:
            if detection.is_found or reading.is_asked:
                add(f"{cue}.{reading.phrase}", detection.positions, detection.rules[0].described[0])
            continue
        if reading.embedding is not None:
            for rule in detection.rules[:20]:
                add(f"{cue}.like_{audit.classes[rule.label]}", detection.positions, rule.scores)
            continue
        telling = {r.plainest.column for r in detection.rules if r.plainest and detection.is_found}
        for index, measure in enumerate(reading.measures):
            # A column for every camera and every size would bury the rest.
            if "=" not in measure.name or index in telling:
                add(f"{cue}.{measure.name}", detection.positions, reading.values[:, index])
    return columns


def _phrases(audit: DataAudit) -> dict[int, str]:
    """The phrases of each sampled image. One that was found goes by the cut that it was given."""
    phrases: dict[int, list[str]] = defaultdict(list)
    for detection in audit.measured:
        if phrase := detection.reading.phrase:
            has = detection.reading.values[:, 0] > HAS_PHRASE
            for position in detection.positions[
                detection.rules[0].described[0] if detection.is_found else has
            ]:
                phrases[int(position)].append(phrase)
    return {position: "; ".join(own) for position, own in phrases.items()}


def write_findings(path: Path, audit: DataAudit) -> None:
    """Writes the table. A cell is empty where its image was not in the sample."""
    columns, images = _columns(audit), audit.everything
    phrases = _phrases(audit)
    assert images.names is not None
    _, copies, counts = np.unique(images.copies, return_inverse=True, return_counts=True)
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label", "split", "copies", *columns, "phrases"])
        for index, name in enumerate(images.names):
            values = (column[index] for column in columns.values())
            writer.writerow(
                [
                    as_text(str(name)),
                    as_text(audit.classes[images.labels[index]]),
                    audit.splits[index],
                    copies[index] if counts[copies[index]] > 1 else "",
                    *("" if np.isnan(value) else f"{value:.5g}" for value in values),
                    as_text(phrases.get(index, "")),
                ]
            )
