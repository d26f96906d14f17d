"""The settings of the cues that use a vision-language encoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from shortcut_core.base.errors import UserError
from shortcut_core.config.fields import Config, setting

MOST_PHRASES = 50


@dataclass(frozen=True, kw_only=True)
class WordsConfig(Config):
    """Which phrases are looked for in the images, and by which encoder."""

    words: tuple[str, ...] = setting(
        (), "Phrases of your own to look for, such as 'on snow,with a ruler'."
    )
    class_names: tuple[str, ...] = setting(
        (),
        "What the classes are in plain words: either pairs such as 'n02084071=dog,0=cat', or a "
        "name for every class in order.",
    )
    language_model: str | None = setting(
        None,
        "The vision-language encoder that names shortcuts and locates the subject, or none. "
        "Default: siglip for images of 64 px or more, unless --backbone=none.",
    )

    def __post_init__(self) -> None:
        if isinstance(given := cast(object, self.class_names), Mapping):
            object.__setattr__(self, "class_names", [f"{k}={words}" for k, words in given.items()])
        super().__post_init__()
        phrases = dict.fromkeys(" ".join(phrase.split()) for phrase in self.words)
        object.__setattr__(self, "words", tuple(filter(None, phrases)))
        if len(self.words) > MOST_PHRASES:
            raise UserError(f"--words has {len(self.words)} phrases; the limit is {MOST_PHRASES}.")

    def names_in_words(self, classes: Sequence[str]) -> list[str]:
        """The name of each class as it is given to the text encoder."""
        meanings = dict(zip(classes, classes, strict=True))
        if all("=" in item for item in self.class_names):
            for name, _, meaning in (item.rpartition("=") for item in self.class_names):
                if name.strip() not in meanings:
                    raise UserError(
                        f"--class_names has {name.strip()!r}, which is no class. The classes are "
                        f"{', '.join(classes[:20])}."
                    )
                meanings[name.strip()] = meaning
        elif len(self.class_names) == len(classes):
            meanings = dict(zip(classes, self.class_names, strict=True))
        else:
            raise UserError(
                f"--class_names has {len(self.class_names)} names for {len(classes)} classes. "
                "Give one for each in order, or write each as CLASS=WORDS."
            )
        return [meaning.replace("_", " ").strip() for meaning in meanings.values()]
