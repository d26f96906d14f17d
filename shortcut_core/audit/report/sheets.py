"""The pictures that show a finding."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from shortcut_core.audit.data import DataAudit
from shortcut_core.audit.detection import Detection
from shortcut_core.audit.model import ModelTest
from shortcut_core.audit.phrase_tests import PhraseTest
from shortcut_core.audit.slices import HeldOut, Slice
from shortcut_core.cues.cue import Precedence
from shortcut_core.data.dataset import Split
from shortcut_core.data.images.pixels import middle
from shortcut_core.data.images.reading import to_pillow
from shortcut_core.leaks.leak import Overlap
from shortcut_core.report.wording import percent, shown

SIDE = 224
_FEW = 4
_OUTLINE = (255, 225, 0)
_ENLARGED_SHARE = 0.35


@dataclass(frozen=True)
class Card:
    """A picture and its caption. An image of the dataset also has its name and class."""

    image: np.ndarray  # uint8 [h, w, 3]
    caption: str
    name: str | None = None
    label: str | None = None


@dataclass(frozen=True)
class Sheet:
    """Cards that belong together. With `columns`, each row has that many related cards."""

    title: str
    cards: tuple[Card, ...]
    columns: int | None = None
    is_extra: bool = False  # Shown only on request.


def enlarged(image: np.ndarray) -> np.ndarray:
    """The image in color, at SIDE pixels on its longer side. Small images are not smoothed."""
    scale = SIDE / max(image.shape[:2])
    size = (max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale)))
    method = Image.Resampling.NEAREST if scale > 1.5 else Image.Resampling.BILINEAR
    return np.array(to_pillow(image).convert("RGB").resize(size, method))


def outlined(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The enlarged image, with a yellow and black outline around `mask`."""
    picture = enlarged(image)
    inside = enlarged(255 * mask[..., None].astype(np.uint8))[..., 0] > 0
    distance = ndimage.distance_transform_cdt(~inside)
    picture[(distance > 2) & (distance <= 5)] = 0
    picture[(distance > 2) & (distance <= 4)] = _OUTLINE
    return picture


def _picture(detection: Detection, position: int, is_carrier: bool) -> np.ndarray:
    reading, image = detection.reading, detection.split.images[np.array([position])][0]
    if reading.outline is not None:
        return outlined(image, reading.outline(image[None])[0])
    if reading.view is not None:
        return enlarged(reading.view(image[None])[0])
    if reading.precedence == Precedence.QUALITY and min(image.shape[:2]) > SIDE / 2:
        return enlarged(middle(image, _ENLARGED_SHARE))
    if reading.mask is not None:
        return outlined(image, reading.mask)
    if reading.boxes is not None and is_carrier:
        top, left, bottom, right = np.maximum(reading.boxes[position], 0)
        mask = np.zeros(image.shape[:2], bool)
        mask[top:bottom, left:right] = True
        return outlined(image, mask)
    return enlarged(image)


def _caption(detection: Detection, position: int, classes: tuple[str, ...]) -> str:
    """The image's class, and any measure that a picture cannot show, such as its file format."""
    label, reading = detection.split.labels[position], detection.reading
    trait = next((r for r in detection.rules if r.label == label), detection.rules[0]).plainest
    if not reading.is_captioned or trait is None:
        return classes[label]
    name, value = reading.measures[trait.column].name, reading.values[position, trait.column]
    if "=" not in name:
        return f"{classes[label]}: {name} {value:.4g}"
    return f"{classes[label]}: {name.replace('=', ' is ' if value else ' is not ', 1)}"


def _cards(
    detection: Detection, positions: np.ndarray, classes: tuple[str, ...], are_carriers: bool
) -> tuple[Card, ...]:
    split = detection.split
    assert split.names is not None
    return tuple(
        Card(
            _picture(detection, position, are_carriers),
            _caption(detection, position, classes),
            str(split.names[position]),
            classes[split.labels[position]],
        )
        for position in positions
    )


def _crops(detection: Detection, classes: tuple[str, ...]) -> tuple[Card, ...]:
    assert detection.reading.boxes is not None
    split, boxes = detection.split, detection.reading.boxes[detection.shown]
    return tuple(
        Card(enlarged(image[top:bottom, left:right]), classes[label])
        for image, label, (top, left, bottom, right) in zip(
            split.images[detection.shown], split.labels[detection.shown], boxes, strict=True
        )
    )


def data_sheets(detection: Detection, classes: tuple[str, ...]) -> list[Sheet]:
    """Images that show a finding about the data, others to compare, and the conflicting ones."""
    reading, clearest = detection.reading, _cards(detection, detection.shown, classes, True)
    title = "The clearest examples"
    if reading.outline is not None:
        title += ", with the subject outlined. Only the area outside it was measured"
    elif reading.phrase:
        title = f"Shown {shown(reading.phrase)}"
    elif reading.view is not None:
        title += ", as they were measured"
    elif reading.precedence == Precedence.QUALITY:
        title += ", enlarged"
    sheets = [Sheet(title, clearest)]
    if detection.cue.may_be_subject and reading.boxes is not None:
        crops = Sheet("The patch, cropped from the clearest examples", _crops(detection, classes))
        sheets = [crops, Sheet("The images that those crops come from", clearest, is_extra=True)]
    if reading.picture is not None:
        mark = Card(enlarged(reading.picture), "The mean of many images")
        sheets.insert(0, Sheet("The mark, as recovered from the data", (mark,)))
    rule = detection.rules[0]
    flags, scores = rule.described
    by_score = np.argsort(-scores, kind="stable")
    own = detection.split.labels[by_score] == rule.label
    flagged = flags[by_score]
    if (len(detection.rules) == 1 or reading.phrase) and not detection.cue.may_be_subject:
        ordinary = by_score[~own & ~flagged]
        typical = ordinary[len(ordinary) // 2 :][:_FEW]
        title = (
            f"Not shown {shown(reading.phrase)}" if reading.phrase else "Other images, to compare"
        )
        sheets.append(Sheet(title, _cards(detection, typical, classes, False)))
    conflicting = detection.conditions(len(classes)).is_conflicting[by_score]
    lacking, having = (by_score[conflicting & side] for side in (own & ~flagged, ~own & flagged))
    exceptions = _cards(detection, lacking[::-1][:_FEW], classes, False)
    exceptions += _cards(detection, having[:_FEW], classes, True)
    title = f"Exceptions: {classes[rule.label]!r} without the cue, and other classes with it"
    sheets.append(Sheet(title, exceptions, is_extra=True))
    return [sheet for sheet in sheets if sheet.cards]


def leak_sheets(overlap: Overlap, images: Split, classes: tuple[str, ...]) -> list[Sheet]:
    """A few leaked images, each beside the image that it shares a source with."""
    if not len(overlap.shown):
        return []
    shown = images.take(overlap.shown)
    assert shown.names is not None
    cards = tuple(
        Card(enlarged(image), classes[label], str(name))
        for image, label, name in zip(shown.images[:], shown.labels, shown.names, strict=True)
    )
    return [Sheet("Each image, beside the one that it shares a source with", cards, columns=2)]


def masks_sheet(audit: DataAudit) -> Sheet | None:
    """A few audited images with their subjects outlined, if any cue used subject masks."""
    detection = next((d for d in audit.measured if d.reading.outline), None)
    if detection is None:
        return None
    positions = np.linspace(0, len(detection.split) - 1, 2 * _FEW).astype(int)
    return Sheet(
        "Where the audit located the subject", _cards(detection, positions, audit.classes, False)
    )


def _mistakes_sheet(test: PhraseTest, classes: tuple[str, ...]) -> Sheet:
    chosen = np.unique(
        np.linspace(0, len(test.mistakes) - 1, min(len(test.mistakes), 2 * _FEW)).astype(int)
    )
    some = test.mistakes.take(chosen)
    assert some.names is not None
    cards = tuple(
        Card(enlarged(image), f"{classes[label]}, predicted {classes[answer]}", str(name))
        for image, label, answer, name in zip(
            some.images[:], some.labels, test.answers[chosen], some.names, strict=True
        )
    )
    noun = "the phrase" if test.detection.reading.phrase else test.detection.cue.noun
    return Sheet(f"Images on which {noun} misled the model", cards)


def model_sheets(test: ModelTest, classes: tuple[str, ...]) -> list[Sheet]:
    """Images before and after an edit, with their donors and the model's predictions."""
    if test.mistakes is not None:
        return [_mistakes_sheet(test.mistakes, classes)]
    cards: list[Card] = []
    for flip in test.flips:
        (old, old_share), (new, new_share) = flip.answer_before, flip.answer_after
        cards += [
            Card(
                enlarged(flip.before),
                f"Original: predicted {old} ({percent(old_share)})",
                flip.name,
            ),
            Card(enlarged(flip.donor), f"The cue comes from this image of {flip.donor_class!r}"),
            Card(enlarged(flip.after), f"Edited: predicted {new} ({percent(new_share)})"),
        ]
    return (
        [Sheet("Predictions that changed with the cue", tuple(cards), columns=3)] if cards else []
    )


def slice_sheet(found: Slice, held_out: HeldOut, classes: tuple[str, ...]) -> Sheet:
    """A slice's images, mistakes first, each with the model's prediction."""
    split = held_out.split
    assert split.names is not None
    cards = []
    for image, position in zip(split.images[found.shown], found.shown, strict=True):
        scores = held_out.probabilities[position]
        verdict = "Right" if scores.argmax() == split.labels[position] else "Wrong"
        caption = f"{verdict}: predicted {classes[scores.argmax()]} ({percent(scores.max())})"
        cards.append(Card(enlarged(image), caption, str(split.names[position])))
    return Sheet(found.sentence, tuple(cards))
