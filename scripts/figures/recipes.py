"""The figures of our own recipes for the papers' commands."""

from figures.papers import DIVINE_MEASURES
from figures.tables import metric, results, table

PLANTED = {
    "divine-border-best": ("patch in a corner", "random"),
    "divine-inside-best": ("patch in the centre", "random"),
    "divine-tint-best": ("tint", "random"),
    "divine-tint-nudge": ("tint", "adversarial"),
}
OTHER_CUES = {
    "sprites": ("orientation", "scale", "shape"),
    "utkface": ("gender",),
    "thickness": ("label",),
    "grain": ("label",),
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
    for name, words in PLANTED.items():
        scores = (metric(results(name), m, "clean_accuracy", spread=True) for m in models)
        rows.append([*words, f"`{name}.json`", *scores])
    return table(["shortcut", "variant", "file", *models], rows, 3)


def _ablation() -> str:
    def cell(data: str, part: str, key: str) -> str:
        run = results(f"divine-{data}-ablation")["runs"].get(part)
        return metric(run, "divine_plus", key) if run else ""

    columns = {
        "CIFAR-10: clean": ("cifar10", "clean_accuracy"),
        "CIFAR-10: mCE": ("cifar10", "mce"),
        "patch in a corner: clean": ("border", "clean_accuracy"),
        "tint: clean": ("tint", "clean_accuracy"),
    }
    rows = [
        [part, *(cell(data, part, key) for data, key in columns.values())]
        for part in results("divine-cifar10-ablation")["runs"]
    ]
    return table(["without", *columns], rows)


def _blind_spots() -> str:
    models, rows = ("baseline", "blind"), []
    for name, cues in OTHER_CUES.items():
        run = results(f"diffdiv-{name}-best")
        for cue in cues:
            best = [metric(run, model, f"best_cue_accuracy.{cue}", spread=True) for model in models]
            rows.append([name, cue, *best, metric(run, "blind", "validation_accuracy")])
    return table(["data", "cue", *models, "blind: mean validation accuracy"], rows, 2)


def blocks() -> dict[str, str]:
    """The tables of docs/results/recipes.md, by name."""
    return {
        "divine plus": _divine_plus(),
        "planted digits": _planted(),
        "ablation": _ablation(),
        "blind": _blind_spots(),
    }
