"""Opens the vision-language encoder for an audit."""

from pathlib import Path

from shortcut_core.base.errors import UserError, first_line
from shortcut_core.base.progress import say
from shortcut_core.config.settings import RunSettings
from shortcut_core.config.words import WordsConfig
from shortcut_core.data.dataset import Dataset
from shortcut_core.encoders import siglip
from shortcut_core.encoders.features import Encoder
from shortcut_core.encoders.opening import open_encoder
from shortcut_core.encoders.phrasebook import Phrasebook
from shortcut_core.runtime.devices import Devices

DEFAULT = "siglip"
_SMALLEST_SIDE = 64


def language_model_name(settings: RunSettings) -> str:
    """Returns --language_model, or else a --backbone folder with a text tower, or else DEFAULT."""
    backbone = getattr(settings, "backbone", None)
    reads_text = backbone and siglip.has_text(Path(backbone).expanduser())
    return WordsConfig.of(settings).language_model or (str(backbone) if reads_text else DEFAULT)


def open_phrasebook(
    settings: RunSettings,
    dataset: Dataset,
    devices: Devices,
    by_default: bool = True,
    in_use: Encoder | None = None,
) -> Phrasebook | None:
    """Returns the Phrasebook, or None if none is wanted or the default encoder is unavailable.

    If `by_default` is False, one is opened only if the user has named an encoder or a phrase.
    `in_use` is the run's own encoder. It is taken if it is the same network, so that no image is
    encoded in two precisions.
    """
    config = WordsConfig.of(settings)
    names = config.names_in_words(dataset.classes)
    is_asked = bool(config.language_model or config.words)
    name = language_model_name(settings)
    if name.lower() == "none":
        if config.words:
            raise UserError("--words needs a --language_model. Leave out --language_model=none.")
        return None
    if not is_asked and not (by_default and min(dataset.image_shape[:2]) >= _SMALLEST_SIDE):
        return None
    try:
        encoder = open_encoder(name, dataset, settings, devices)
    except UserError as error:
        if is_asked:
            raise
        say(
            f"Going on without {name}, so shortcuts will not be described in words: "
            f"{first_line(error)}"
        )
        return None
    if not encoder.backbone.has_text:
        raise UserError(f"--language_model={name} does not encode text. Use {DEFAULT}.")
    if in_use and in_use.backbone.identity == encoder.backbone.identity:
        encoder = in_use
    return Phrasebook(encoder, names, config.words)
