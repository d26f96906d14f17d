"""Reads and writes the files of an audit's stage: measures, edited images and cues' readings."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from shortcut_core.cues.cue import Cue, Evidence, Measure, Precedence, Reading
from shortcut_core.runtime.stages import Stage, stage_name

Arrays = Mapping[str, np.ndarray]
_FUNCTION = "<function>"


def stored_arrays(
    stage: Stage | None, title: str, inputs: object, compute: Callable[[], Arrays]
) -> Arrays:
    """The arrays that `compute` returns, read from the stage if they were computed before.

    `inputs` is a JSON value for whatever they depend on besides the audited images. Without a
    stage they are computed every time.
    """
    if stage is None:
        return compute()
    name = f"{stage_name(title, inputs)}.npz"
    if stage.has(name):
        with np.load(stage.path(name), allow_pickle=False) as archive:
            return dict(archive)
    arrays = compute()
    with stage.writing(name) as scratch:
        np.savez(scratch, allow_pickle=False, **arrays)
    return arrays


def stored_array(
    stage: Stage | None, title: str, inputs: object, compute: Callable[[], np.ndarray]
) -> np.ndarray:
    """`stored_arrays` for a single array."""
    return stored_arrays(stage, title, inputs, lambda: {"array": compute()})["array"]


def _as_arrays(readings: Sequence[Reading]) -> Arrays:
    """The readings' arrays, and their other fields as JSON with a placeholder for each function."""
    arrays: dict[str, np.ndarray] = {}
    records: list[dict[str, Any]] = [{} for _ in readings]
    for index, reading in enumerate(readings):
        for name, value in vars(reading).items():
            if isinstance(value, np.ndarray):
                arrays[f"{index}.{name}"] = value
            else:
                records[index][name] = value
    text = json.dumps(records, default=lambda v: _FUNCTION if callable(v) else vars(v))
    return arrays | {"records": np.array(text)}


def _restored(
    index: int, record: dict[str, Any], arrays: Arrays, measure: Callable[[], Sequence[Reading]]
) -> Reading:
    def call(name: str, position: int | None, *arguments: Any) -> Any:
        field = getattr(measure()[index], name)
        return (field if position is None else field[position])(*arguments)

    def restored(name: str) -> Any:
        if name not in record:
            return arrays[f"{index}.{name}"]
        value = record[name]
        if isinstance(value, list):
            return tuple(
                partial(call, name, n) if v == _FUNCTION else v for n, v in enumerate(value)
            )
        return partial(call, name, None) if value == _FUNCTION else value

    fields = {field.name: restored(field.name) for field in dataclasses.fields(Reading)}
    fields["measures"] = tuple(Measure(**one) for one in record["measures"])
    fields["precedence"] = Precedence(record["precedence"])
    return Reading(**fields)


def stored_readings(stage: Stage | None, cue: Cue, evidence: Evidence) -> Sequence[Reading]:
    """`cue.measure(evidence)`, read from the stage if the cue has measured these images before.

    A reading's functions, such as its swap, cannot be stored. The first call to one of them
    measures the cue again.
    """
    # These cues read only file headers, columns or features that are already cached.
    is_quick = cue.needs_words or not cue.in_pixels or cue.name == "cluster"
    if stage is None or is_quick:
        return cue.measure(evidence)
    measure, readings = cache(partial(cue.measure, evidence)), []
    arrays = stored_arrays(stage, cue.name, None, lambda: _as_arrays(measure()))
    for index, record in enumerate(json.loads(arrays["records"].item())):
        reading = _restored(index, record, arrays, measure)
        if reading.middle:
            middle = partial(stored_array, stage, f"{cue.name} middle", index, reading.middle)
            reading = dataclasses.replace(reading, middle=middle)
        readings.append(reading)
    return readings
