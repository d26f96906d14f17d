"""`attribute`: a column of the manifest, such as the hospital or the date."""

from datetime import datetime

import numpy as np

from shortcut_core.cues.categories import indicators
from shortcut_core.cues.cue import Cue, Evidence, Measure, NotMeasurable, Precedence, Reading
from shortcut_core.data.splits.subjects import is_private_column

_FEW_VALUES = 8


def _as_number(text: str) -> float:
    """Parses a number or an ISO date as a float. Returns NaN for any other text."""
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
    numbers = np.array([_as_number(text) for text in distinct.tolist()])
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
    """Returns a reading for each column: indicators of its common values, and any number."""
    attributes = evidence.split.attributes
    if not attributes:
        raise NotMeasurable("The data has no columns besides the class, such as a site or a date.")
    readings = [_reading(name, column) for name, column in attributes.items()]
    if readings := [reading for reading in readings if reading.measures]:
        return readings
    raise NotMeasurable(
        "Apart from the class, every column is constant or has almost no repeated values."
    )


CUE = Cue(
    name="attribute",
    summary="A column of the manifest, such as hospital or date",
    noun="a column of the manifest",
    advice=(
        "If this column's value is visible in the images, a model can use it instead of the "
        "class. Name the column in --groups to score each group separately and to balance the "
        "groups."
    ),
    measure=measure,
    needs="a table with more columns",
    in_pixels=False,
)
