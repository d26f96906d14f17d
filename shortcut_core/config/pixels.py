"""The settings that turn a file's values into 8-bit pixels, in training and `predict` alike."""

from dataclasses import dataclass

from shortcut_core.base.errors import UserError
from shortcut_core.config.fields import Config, setting

AS_SHOWN = (0,)  # The --bands that reads a TIFF's first page as a viewer shows it.


@dataclass(frozen=True, kw_only=True)
class PixelConfig(Config):
    """Which bands are read, and which values are black and white."""

    bands: tuple[int, ...] = setting(
        (),
        "Which bands or pages of TIFF files to read as red, green and blue, counted from 1. A "
        "single band is read as grey. 0 reads the first page as a viewer shows it.",
        low=0,
        changes_results=False,  # A run identifies its data by the pixels that were read.
    )
    white_level: float | None = setting(
        None,
        "The value that is white in images of over 8 bits. 0 estimates it from the images.",
        low=0,
        unset=0,
    )
    black_level: float = setting(0.0, "With --white_level: the value that is black.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.bands) > 3 or (0 in self.bands and self.bands != AS_SHOWN):
            raise UserError("--bands takes one, two or three bands, counted from 1, such as 4,3,2.")
        if self.black_level and (self.white_level is None or self.white_level <= self.black_level):
            raise UserError("--black_level needs a --white_level above it.")

    @property
    def stated_range(self) -> list[float] | None:
        """The black and white levels, if the user gave them."""
        return None if self.white_level is None else [self.black_level or 0, self.white_level]
