"""The pictures of the kinds of image, and of the images that look mislabelled."""

import numpy as np

from shortcut_core.audit.detection import Detection
from shortcut_core.audit.kinds import margin_of
from shortcut_core.audit.report.sheets import Card, Sheet, enlarged
from shortcut_core.cues.cluster import kind_name
from shortcut_core.report.wording import percent

_ROW = 6
_MOST_CLASSES = 6
_MISLABELLED_ROWS = 4


def _card(detection: Detection, position: int, caption: str) -> Card:
    split = detection.split
    assert split.names is not None
    return Card(
        enlarged(split.images[np.array([position])][0]), caption, str(split.names[position])
    )


def kind_sheets(cluster: Detection, classes: tuple[str, ...]) -> list[Sheet]:
    """A row for each class of each kind, running from its clearest image to a typical one."""
    assert cluster.reading.kinds is not None
    conditions = cluster.reading.kinds.conditions
    # If there are too many classes to show, every kind keeps at least one.
    first = np.unique(conditions.usual, return_index=True)[1].tolist()
    labels = sorted(list(dict.fromkeys([*first, *range(len(classes))]))[:_MOST_CLASSES])
    sheets = []
    for kind in range(conditions.counts.shape[1]):
        clearest = np.argsort(-margin_of(conditions.scores, kind), kind="stable")
        clearest = clearest[conditions.codes[clearest] == kind]
        for label in labels:
            members = clearest[conditions.labels[clearest] == label]
            total, share = conditions.counts[label].sum(), conditions.shares[label, kind]
            title = (
                f"{classes[label]!r} of {kind_name(kind)}: {len(members):,} of {total:,} images "
                f"({percent(share)})"
            )
            row = members[:: max(1, len(members) // (2 * _ROW))][:_ROW]
            sheets.append(Sheet(title, tuple(_card(cluster, p, classes[label]) for p in row), _ROW))
    return sheets


def mislabelled_sheet(cluster: Detection | None, classes: tuple[str, ...]) -> Sheet | None:
    """The images that look mislabelled, the clearest first, or None if there are none."""
    kinds = cluster.reading.kinds if cluster else None
    if cluster is None or kinds is None or not kinds.looks_mislabelled.any():
        return None
    conditions, suspects = kinds.conditions, np.flatnonzero(kinds.looks_mislabelled)
    suspects = suspects[np.argsort(-conditions.depths[suspects], kind="stable")]
    cards = []
    for position in suspects[: _MISLABELLED_ROWS * _ROW]:
        alike = np.flatnonzero(conditions.usual == conditions.codes[position])
        other = classes[alike[0]] if len(alike) == 1 else "another class"
        caption = f"Labelled {classes[conditions.labels[position]]}, looks like {other}"
        cards.append(_card(cluster, position, caption))
    return Sheet(f"Images that look mislabelled: {len(suspects):,}", tuple(cards), _ROW)
