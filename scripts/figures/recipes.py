"""The figures of our own recipes for the papers' commands."""

from collections.abc import Mapping, Sequence

from figures.papers import DIVINE_MEASURES
from figures.tables import metric, results, table

PLANTED = ("border-best", "inside-best", "tint-best", "tint-nudge")
OTHER_CUES = {
    "sprites-best": ("orientation", "scale", "shape"),
    "utkface-best": ("gender",),
    "thickness-best": ("label",),
    "grain-best": ("label",),
}


def _divine_plus() -> str:
    runs = {data: results(f"divine-{data}-best") for data in ("cifar10", "mnist")}
    rows = [
        [data, model, *(metric(run, model, key) for key in DIVINE_MEASURES.values())]
        for data, run in runs.items()
        for model in run["models"]
    ]
    return table(["data", "method", *DIVINE_MEASURES], rows, 2)


def _planted() -> str:
    models, rows = ("baseline", "divine_plus"), []
    for name in PLANTED:
        run = results(f"divine-{name}")
        rows.append([name, *(metric(run, m, "clean_accuracy", spread=True) for m in models)])
    return table(["`divine-NAME.json`", *models], rows)


def _ablation() -> str:
    def cell(data: str, part: str, key: str) -> str:
        run = results(f"divine-{data}-ablation")["runs"].get(part)
        return metric(run, "divine_plus", key) if run else ""

    columns = {
        "CIFAR-10: clean": ("cifar10", "clean_accuracy"),
        "mCE": ("cifar10", "mce"),
        "border: clean": ("border", "clean_accuracy"),
        "tint: clean": ("tint", "clean_accuracy"),
    }
    rows = [
        [part, *(cell(data, part, key) for data, key in columns.values())]
        for part in results("divine-cifar10-ablation")["runs"]
    ]
    return table(["without", *columns], rows)


def _best_members(cues: Mapping[str, Sequence[str]], models: tuple[str, ...]) -> str:
    """Each ensemble's best accuracy on a cue, and the last one's mean validation accuracy."""
    rows = []
    for name, own in cues.items():
        run = results(f"diffdiv-{name}")
        for cue in own:
            best = [metric(run, model, f"best_cue_accuracy.{cue}", spread=True) for model in models]
            rows.append([name, cue, *best, metric(run, models[-1], "validation_accuracy")])
    return table(["`diffdiv-NAME.json`", "cue", *models, "its validation"], rows, 2)


def blocks() -> dict[str, str]:
    """By name."""

    return {
        "divine plus": _divine_plus(),
        "planted digits": _planted(),
        "ablation": _ablation(),
        "blind": _best_members(OTHER_CUES, ("baseline", "blind")),
    }
