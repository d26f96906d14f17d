"""`attribute`: a column of the manifest, such as the hospital or the date."""

from datetime import datetime

import numpy as np

from shortcut_core.cues.categories import indicators
from shortcut_core.cues.cue import Cue, Evidence, Measure, NotMeasurable, Precedence, Reading
from shortcut_core.data.splits.subjects import is_private_column

_FEW_VALUES = 8


def _number(text: str) -> float:
    """A number or an ISO date as a number. NaN for anything else."""
    try:
        return float(text)
    except ValueError:
        pass
    try:
        return float(datetime.fromisoformat(text).toordinal())
    except ValueError:
        return np.nan


def _reading(name: str, column: np.ndarray) -> Reading:
    distinct, codes = np.unique(column.astype(str), return_inverse=True)
    numbers = np.array([_number(text) for text in distinct.tolist()])
    known = np.isfinite(numbers)
    if is_private_column(name):
        numbers = np.where(known, np.argsort(np.argsort(numbers)), np.nan)
        aliases = [f"#{code}" for code in codes]
        measures, values = indicators(name, aliases, lambda _: f"share a value of {name}")
    else:
        measures, values = indicators(
            name,
            distinct[codes].tolist(),
            lambda value: f"have {name} {value!r}" if value else f"have no {name}",
        )
    if known.sum() > _FEW_VALUES and known[codes].mean() >= 0.5:
        filled = np.where(known, numbers, np.median(numbers[known]))[codes]
        measures.append(Measure(name, f"have a higher {name}", f"have a lower {name}"))
        values = np.column_stack([values, filled - np.median(filled)])
    return Reading(tuple(measures), values.astype(np.float32), Precedence.SOURCE, column=name)


def measure(evidence: Evidence) -> list[Reading]:
    """One reading for each column: its common values, and its order if it has numbers or dates."""
    attributes = evidence.split.attributes
    if not attributes:
        raise NotMeasurable("The data has no columns beside the class, such as a site or a date.")
    readings = [_reading(name, column) for name, column in attributes.items()]
    if readings := [reading for reading in readings if reading.measures]:
        return readings
    raise NotMeasurable("No column beside the class has a value that only some images share.")


CUE = Cue(
    name="attribute",
    summary="A column of the manifest, such as hospital or date",
    noun="a column of the manifest",
    advice="If this shows in the pictures, a model can use it in place of the class. Name the "
    "column in --groups, to score each group and to balance them.",
    measure=measure,
    needs="a table with more columns",
    in_pixels=False,
)
