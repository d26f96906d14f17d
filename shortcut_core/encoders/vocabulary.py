"""The audit's built-in phrases, in families of alternatives that compete to describe an image.

A phrase completes "Images of 'dog' are ...". There are no phrases for what other cues measure
directly, such as blur, tint and borders, nor for a person's ethnicity, religion or health.
"""

from collections.abc import Mapping
from dataclasses import dataclass

Captions = tuple[str, ...]
"""Several wordings of one thing. The mean of their embeddings represents it."""


@dataclass(frozen=True)
class Family:
    """Alternative phrases, of which about one describes any given image.

    Attributes:
      name: What the phrases are about.
      phrases: Each phrase's captions.
      ordinary: Captions for an image that none of the phrases describes. They compete with the
        phrases, but are never reported.
      affects_whole_image: Whether its phrases are about the whole image, such as its style, and so
        are the likely cause of what other cues measure.
    """

    name: str
    phrases: Mapping[str, Captions]
    ordinary: tuple[Captions, ...]
    affects_whole_image: bool = False


def captions_of(phrase: str) -> Captions:
    """Returns captions for a phrase, whether it is a noun ("a cartoon") or not ("on snow")."""
    if phrase.split()[0].lower() in ("a", "an", "the"):
        return (phrase, f"a picture of {phrase}")
    return (f"a photo {phrase}", f"a photo taken {phrase}")


def _plain(*phrases: str) -> dict[str, Captions]:
    return {phrase: captions_of(phrase) for phrase in phrases}


PHOTOGRAPH: Captions = ("a photo", "a photograph", "a real photo")
_NOBODY: tuple[Captions, ...] = (
    ("a photo of an animal",),
    ("a photo of an object",),
    ("a photo of a place",),
    ("a drawing",),
)
_A_PERSON: Captions = ("a photo of a person", "a photo of a face")

STYLE = Family(
    "style",
    {
        "a cartoon": ("a cartoon", "a clip art illustration", "a cartoon drawing"),
        "a sketch": ("a pencil sketch", "a line drawing in black and white"),
        "a painting": ("a painting", "an oil painting", "a watercolor painting"),
        "a computer rendering": ("a 3d rendering", "a screenshot of a video game"),
        "a product picture": (
            "a product photo on a white background",
            "a catalogue picture from an online shop",
        ),
        "a webcam picture": ("a webcam picture", "a snapshot from a cheap camera in an office"),
        "a frame of surveillance video": ("cctv footage", "a night vision camera trap picture"),
        "a black and white photograph": ("a black and white photo", "a monochrome photograph"),
        "an old photograph": ("a vintage photo", "a faded old photograph"),
        "a screenshot": ("a screenshot of a web page", "a screenshot of a television programme"),
        "a toy or a statue": ("a photo of a toy", "a photo of a statue"),
    },
    (PHOTOGRAPH, ("a nature photo",), ("a sports photo",), _A_PERSON),
    affects_whole_image=True,
)
FAMILIES = (
    STYLE,
    Family(
        "place",
        _plain(
            *("indoors", "in an office", "on a desk", "in a kitchen", "in a living room"),
            *("in a shop", "in a hospital", "in a factory", "in a gym", "in a studio"),
            *("on a stage", "in a vehicle", "in a city street", "on a road", "on a race track"),
            *("in a stadium", "on a playing field", "on grass", "on farmland", "in a garden"),
            *("in a forest", "on a savanna", "in a desert", "on a beach", "on a rock cliff"),
            *("in the mountains", "on snow", "on ice", "on bare earth", "by a lake or river"),
            *("at sea", "underwater", "in a swimming pool", "against the sky", "in a cage or pen"),
            "against a plain background",
        ),
        (PHOTOGRAPH,),
    ),
    Family(
        "light",
        _plain("at night", "at sunset", "in bright sunshine", "with a flash", "against the light"),
        (PHOTOGRAPH, ("a photo in ordinary daylight",), ("a photo in a lit room",)),
    ),
    Family(
        "weather",
        _plain("in the rain", "in fog", "in falling snow", "under a cloudy sky"),
        (PHOTOGRAPH, ("a photo in fair weather",), ("a photo indoors",)),
    ),
    Family(
        "viewpoint",
        _plain("from above", "from below", "from behind", "from far away", "from very close"),
        (PHOTOGRAPH, ("a photo from the front",), ("a photo from the side",)),
    ),
    Family(
        "equipment",
        _plain(
            *("with a ruler", "with tubes and wires", "with a fence", "with a leash or harness"),
            *("with a hand holding it", "with a boat", "with a car", "with a crowd of people"),
        ),
        (PHOTOGRAPH, *_NOBODY, _A_PERSON),
    ),
    Family(
        "marks",
        _plain("with a watermark", "with a text caption", "with a logo", "with pen marks"),
        (PHOTOGRAPH, *_NOBODY, _A_PERSON),
    ),
    Family(
        "age",
        {
            "a child": ("a photo of a child", "a photo of a baby"),
            "a young adult": ("a photo of a young adult", "a photo of a person in their twenties"),
            "an older person": (
                "a photo of an older person",
                "a photo of a middle-aged person",
                "a photo of an elderly person",
            ),
        },
        _NOBODY,
        affects_whole_image=True,
    ),
    Family(
        "gender",
        {
            "a man": ("a photo of a man", "a photo of a male face"),
            "a woman": ("a photo of a woman", "a photo of a female face"),
        },
        _NOBODY,
        affects_whole_image=True,
    ),
    Family(
        "dress",
        {
            f"a person {words}": (f"a photo of a person {words}", f"a photo of a face {words}")
            for words in ("in glasses", "in a hat", "in a helmet", "in a suit", "in a face mask")
        },
        (*_NOBODY, _A_PERSON, ("a portrait",)),
    ),
)
WHOLE_IMAGE_PHRASES = {
    phrase: one.name for one in FAMILIES if one.affects_whole_image for phrase in one.phrases
}
"""Maps each phrase that affects the whole image to its family's name."""

_TEXTURE: Captions = ("a texture", "a pattern", "a close-up of a surface")
_SCAN: Captions = ("a medical scan", "an x-ray", "a microscope image", "a scanned document")

WITHOUT_SUBJECT = Family(
    "kind",
    {
        "a landscape": ("a landscape", "scenery", "an aerial or satellite view", "an empty room"),
        "a texture": _TEXTURE,
        "a scan": _SCAN,
        "a face": ("a close-up of a face", "a cropped face"),
    },
    (
        ("a photo of an animal",),
        ("a photo of an object",),
        ("a photo of a vehicle",),
        ("a photo of a plant",),
        ("a photo of a person doing something",),
        ("a cartoon",),
    ),
)
"""Kinds of image that have no subject to separate from a background. They are never reported."""

UNDESCRIBED: tuple[Captions, ...] = (captions_of("from very close"), _TEXTURE, _SCAN)
"""Captions that fit an image with no scene in it, such as a specimen or a material.

If no other caption fits clearly better than these, the vocabulary does not describe the image.
"""
