"""How often `evaluate` raises an alarm."""

from figures.tables import Record, results, table

_DATA = {"solar": "Solar cells", "leaves": "Leaves", "bar": "BAR"}
_UNCHANGED = {
    "unchanged": "unchanged",
    "class_shares": "one class is 90%",
    "test_split": "test split",
}
_CHANGED = {"dimmed": "dimmed", "blurred": "blurred"}
_MIXES = {"balanced": "balanced groups", "one_condition": "one condition"}


def _rate(counts: Record | None, form: str) -> str:
    return f"{100 * counts[form] / counts['batches']:.0f}" if counts else ""


def _row(run: Record) -> list[str]:
    """Each rate is without labels, and then with them in brackets."""
    alarms = run["alarms"]
    alarms = alarms | {"balanced": alarms.get("balanced") or alarms.get("other_places")}
    data = _DATA[run["data"]] + (f" at {run['share']:.0%}" if run["share"] else "")
    record = "conditions known" if run["conditions_known"] else "no conditions known"
    record += ", validation only" if run["validation_only"] else ""

    def both(kind: str) -> str:
        unlabelled, labelled = (_rate(alarms.get(kind), f) for f in ("unlabelled", "labelled"))
        return f"{unlabelled} ({labelled})" if unlabelled else ""

    return [data, run["backbone"], record, *map(both, _UNCHANGED | _CHANGED | _MIXES)]


def blocks() -> dict[str, str]:
    """By name."""
    header = ["training data", "features", "record", *(_UNCHANGED | _CHANGED | _MIXES).values()]
    return {"monitoring": table(header, map(_row, results("monitoring").get("runs", ())), 3)}
