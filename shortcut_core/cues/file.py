"""`file`: file names and headers that reveal where the images came from."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shortcut_core.base.progress import bar
from shortcut_core.config.thresholds import ANOTHER_SOURCE
from shortcut_core.cues.categories import indicators
from shortcut_core.cues.cue import Claim, Cue, Evidence, Measure, NotMeasurable, Precedence, Reading
from shortcut_core.data.images.reading import BrokenImage, FileFacts, quiet_decoders, read_facts

SIZE_MEASURES = (
    Measure("height", "are taller in pixels", "are shorter in pixels"),
    Measure("width", "are wider in pixels", "are narrower in pixels"),
    Measure("aspect", "are wider in shape", "are more upright in shape", usual=1.0),
)
_IDENTIFIER = re.compile(r"(?<![a-z0-9])(?=[a-z]*\d)(?=\d*[a-z])[a-f0-9]{6,}(?![a-z0-9])")


def name_pattern(path: str, label: str) -> str:
    """Returns a file name with its numbers and ids masked: "IMG_0042.JPG" gives "img_#".

    The image's class is masked too, since "cat" in "cat.7.jpg" is a label and not a sign of the
    source.
    """
    stem = Path(path).stem.casefold()
    if words := re.findall(r"[^\W_]+", label.casefold()):
        spelled = r"[\W_]*".join(map(re.escape, words))
        if not label.isdecimal():
            stem = re.sub(rf"(?<![^\W\d_]){spelled}(e?s)?(?![^\W\d_])", "<class>", stem)
    return re.sub(r"\d+", "#", _IDENTIFIER.sub("#", stem))


def _read_all(paths: Sequence[str]) -> list[FileFacts]:
    """Files whose headers say the same share one object, which saves memory."""
    shared: dict[FileFacts, FileFacts] = {}
    try:
        with quiet_decoders():
            found = (read_facts(path) for path in bar(paths, "Reading headers"))
            return [shared.setdefault(facts, facts) for facts in found]
    except BrokenImage as problem:
        raise NotMeasurable(f"An image's file could not be read again: {problem}.") from None


def _reading(parts: Sequence[tuple[Sequence[Measure], np.ndarray]], rank: Precedence) -> Reading:
    measures = tuple(measure for some, _ in parts for measure in some)
    columns = np.hstack([values for _, values in parts], dtype=np.float32)
    return Reading(measures, columns, rank, is_captioned=True)


def measure(evidence: Evidence) -> list[Reading]:
    """Returns readings for the files' dimensions, for their encoding and camera, and for names."""
    split = evidence.split
    if split.names is None:
        raise NotMeasurable("The images came as arrays, so there are no files to check.")
    facts = _read_all(list(split.names))
    sizes = np.fromiter(((f.height, f.width, f.width / f.height) for f in facts), (np.float32, 3))
    channels = ["grey" if f.channels == 1 else "color" for f in facts]
    shapes = [
        (SIZE_MEASURES, sizes),
        indicators(
            "size", [sys.intern(f"{f.width}x{f.height}") for f in facts], "are {} pixels".format
        ),
        indicators("channels", channels, "are stored as {}".format),
    ]
    saving = [
        indicators("format", [f.format for f in facts], "are {} files".format),
        indicators(
            "jpeg_tables",
            [f.jpeg_tables or "" for f in facts],
            lambda tables: "share one JPEG setting" if tables else "are not JPEG files",
        ),
        indicators(
            "camera",
            [f.camera or "" for f in facts],
            lambda camera: (
                f"come from the device {camera!r}" if camera else "have no device in their metadata"
            ),
        ),
    ]
    labels = [evidence.classes[label] for label in split.labels]
    patterns = list(map(sys.intern, map(name_pattern, split.names, labels)))
    suffixes = [sys.intern(Path(path).suffix) for path in split.names]
    names = [
        indicators("name", patterns, "have names like {!r}".format),
        indicators("suffix", suffixes, "have names that end in {!r}".format),
    ]
    readings = [
        _reading(shapes, Precedence.FILE_SHAPE),
        _reading(saving, Precedence.SOURCE),
        _reading(names, Precedence.SOURCE),
    ]
    return [reading for reading in readings if reading.measures]


def _headline(claim: Claim) -> str | None:
    if claim.strength < ANOTHER_SOURCE:
        return None
    return f"{claim.name!r} comes from another source than the rest"


CUE = Cue(
    name="file",
    summary="Format, size, channels, JPEG tables, camera, a pattern in the names",
    noun="the file metadata",
    advice=(
        "A model cannot see file names or headers, but it can see the traces that a camera or an "
        "export leaves in the pixels. Collect each class from each source."
    ),
    measure=measure,
    needs="image files",
    in_pixels=False,
    is_one_thing=True,
    headline=_headline,
)
