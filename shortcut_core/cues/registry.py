"""Every cue, by name. A new cue is one file, and a line here or a call of `register_cue`."""

import re

from shortcut_core.base.errors import UserError
from shortcut_core.cues import (
    attribute,
    background,
    color,
    concept,
    exposure,
    file,
    frame,
    overlay,
    quality,
    region,
)
from shortcut_core.cues.cue import Cue

CUES: dict[str, Cue] = {
    cue.name: cue
    for cue in (
        file.CUE,
        frame.CUE,
        color.CUE,
        exposure.CUE,
        quality.CUE,
        region.CUE,
        overlay.CUE,
        background.CUE,
        concept.CUE,
        attribute.CUE,
    )
}


def register_cue(cue: Cue) -> None:
    """Adds a cue to `list`, `audit`, `fix` and `benchmark`, under its name.

    Args:
      cue: Its name is of lower-case letters, digits and underscores.

    Example:
      register_cue(Cue("tilt", "A tilted horizon", "the tilt", "Level them.", measure_tilt))
      shortcut_tools.audit("photos/", cues="tilt")
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", cue.name):
        raise UserError(f"{cue.name!r} cannot name a cue. Use a-z, digits and underscores.")
    CUES[cue.name] = cue
