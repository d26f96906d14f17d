"""A stand-in for a vision-language encoder. An image's first pixels spell out what it shows."""

import zlib

import numpy as np
from scenes import PlainFeatures

from shortcut_core.encoders.vocabulary import FAMILIES, PHOTOGRAPH, WITHOUT_SUBJECT, captions_of

SAID = ("a cartoon", "on snow", "indoors", "a texture", "with a kite", "an animal")
_KNOWN = {
    caption: phrase
    for family in (*FAMILIES, WITHOUT_SUBJECT)
    for phrase, captions in family.phrases.items()
    for caption in captions
}
_KNOWN |= dict.fromkeys(captions_of("with a kite"), "with a kite")
_KNOWN |= {"a photo of an animal": "an animal", "a photo of cartoons": "a cartoon"}
_KNOWN |= dict.fromkeys([*PHOTOGRAPH, "a photo of photographs"], "a photograph")


def _vector(key):
    return np.random.default_rng(zlib.crc32(key)).normal(size=1024) / 32


def showing(images, phrase, marks):
    """Writes into the images which of them show a phrase."""
    images[:, 0, SAID.index(phrase), 0] = np.where(marks, 255, 0)
    return images


def blank(images):
    """Images of an animal, and of nothing else."""
    for phrase in SAID:
        showing(images, phrase, phrase == "an animal")
    return images


def shows(images, phrase):
    return images[:, 0, SAID.index(phrase), 0] == 255


class Language(PlainFeatures):
    identity = "stand-in"
    logit_scale = 100.0

    def texts(self, sentences):
        return np.array([_vector(_KNOWN.get(text, text).encode()) for text in sentences])

    def pooled(self, images):
        images, meanings = images[:], np.array([_vector(phrase.encode()) for phrase in SAID])
        said = np.column_stack([shows(images, phrase) for phrase in SAID])
        return 0.1 * said @ meanings + 0.2 * np.array([_vector(i.tobytes()) for i in images])
