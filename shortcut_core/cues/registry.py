"""Every cue, by name. A new cue is one file and one line here."""

from collections.abc import Sequence

from shortcut_core.base.errors import UserError
from shortcut_core.cues import (
    attribute,
    background,
    color,
    concept,
    duplicates,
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
        duplicates.CUE,
        attribute.CUE,
    )
}


def cues_named(names: Sequence[str] | None) -> list[Cue]:
    """The cues with these names, in the registry's order. None gives all."""
    if names is None:
        return list(CUES.values())
    wanted = [name.strip().lower().replace("colour", "color") for name in names]
    for name in wanted:
        if name not in CUES:
            raise UserError(f"There is no cue {name!r}. The cues are {', '.join(CUES)}.")
    return [cue for cue in CUES.values() if cue.name in wanted]
