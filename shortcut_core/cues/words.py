"""`words`: anything that a phrase can describe, such as a style, a place, lighting or an age."""

from functools import partial

import numpy as np

from shortcut_core.config.thresholds import HAS_PHRASE, PLAUSIBLE_PHRASE
from shortcut_core.cues.cue import Claim, Cue, Evidence, Measure, NotMeasurable, Precedence, Reading
from shortcut_core.encoders.phrasebook import Phrasebook
from shortcut_core.report.wording import shown

_FEWEST_IMAGES = 5  # Rarer phrases would only add to the number of tests.
_HOW_OFTEN = ((0.85, "nearly always"), (0.5, "mostly"), (0.0, "often"))


def _plausible(probabilities: np.ndarray) -> np.ndarray:
    return np.where(probabilities >= PLAUSIBLE_PHRASE, probabilities, 0).astype(np.float32)


def _remeasure(words: Phrasebook, column: int, images: np.ndarray) -> np.ndarray:
    return _plausible(words.probabilities(images)[:, [column]])


def _commonest_alternative(words: Phrasebook, values: np.ndarray, column: int) -> str | None:
    phrases = words.phrases
    counts = np.sum(values[values[:, column] == 0] > HAS_PHRASE, 0)
    counts[[phrase.family is not phrases[column].family for phrase in phrases]] = 0
    return phrases[int(counts.argmax())].text if counts.max() >= _FEWEST_IMAGES else None


def measure(evidence: Evidence) -> list[Reading]:
    """Returns a reading for each phrase that describes some images, and for each of the user's."""
    words = evidence.words
    if words is None:
        raise NotMeasurable(
            "Naming a shortcut in words needs --language_model=siglip (a download of 816 MB), "
            "which is the default for images of 64 px or more."
        )
    values = _plausible(words.probabilities(evidence.split.images))
    applies = words.apply_to(evidence.split.images)
    if not applies.any():
        raise NotMeasurable(
            "The built-in phrases are about everyday scenes, and do not describe these images, "
            "which look like close-ups, textures or scans. Give phrases of your own with --words."
        )
    values[:, ~applies] = 0
    counts = np.count_nonzero(values, 0)
    fewest = min(_FEWEST_IMAGES, counts.max())
    return [
        Reading(
            (Measure(phrase.text, f"are shown {shown(phrase.text)}"),),
            values[:, [column]],
            Precedence.STYLE if phrase.family.affects_whole_image else Precedence.SCENE,
            remeasure=partial(_remeasure, words, column),
            phrase=phrase.text,
            instead=_commonest_alternative(words, values, column),
            is_asked=phrase.is_asked,
        )
        for column, phrase in enumerate(words.phrases)
        if phrase.is_asked or (applies[column] and counts[column] >= fewest)
    ]


def _headline(claim: Claim) -> str:
    assert claim.reading.phrase is not None
    how_often = next(words for least, words in _HOW_OFTEN if claim.share >= least)
    return f"{claim.name!r} is {how_often} shown {shown(claim.reading.phrase)}"


CUE = Cue(
    name="words",
    summary="Anything that a phrase can describe, such as a style, a place, lighting or an age",
    noun="a feature described in words",
    advice=(
        "The phrase is a model's guess, so check it against the pictures. Then decide whether it "
        "will still correlate with the class in deployment."
    ),
    measure=measure,
    needs="a language model",
    uses_words=True,
    needs_words=True,
    headline=_headline,
)
