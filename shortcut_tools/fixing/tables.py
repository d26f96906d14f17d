"""The tables of the page of `fix` that compare the models."""

from collections.abc import Sequence

from shortcut_core.report.cells import cell
from shortcut_core.report.page import Table
from shortcut_core.runs.sections import Results, seeds_phrase

_CLASS_ROWS = 10  # The section on classes has them all.


def model_names(results: Results) -> list[str]:
    """In the order of the tables' columns. `original` is a user's model that cannot be trained."""
    names = ("original", "baseline", "fixed", "small")
    return [name for name in names if name in results["models"]]


def _shown_classes(results: Results) -> list[str]:
    every = results["models"]["fixed"]["class_recall"]
    recalls = {name: recall for name, recall in every.items() if recall is not None}
    if len(recalls) <= _CLASS_ROWS:
        return list(recalls)
    return sorted(recalls, key=recalls.__getitem__)[:_CLASS_ROWS]


def before_and_after(results: Results, removed: Sequence[str], split: str) -> Table:
    """A row for each class, as the worst class may be another one after the repair."""
    fixed, names = results["models"]["fixed"], model_names(results)
    measures: dict[str, tuple[str, ...]] = {f"{split} images": ("accuracy",)}
    measures |= {f"class {name}": ("class_recall", name) for name in _shown_classes(results)}
    if "worst_group_accuracy" in fixed:
        measures["worst group"] = ("worst_group_accuracy",)
    if split != "validation":
        measures["ordinary validation images"] = ("validation_accuracy",)
    if (groups := fixed.get("real_groups")) and groups["against"]["accuracy"] is not None:
        measures["real images against the shortcut"] = ("real_groups", "against", "accuracy")
    for cue in removed:
        reliance = fixed["reliance"].get(cue, {})
        if reliance.get("edited") and reliance.get("with_other_cue") is not None:
            measures[f"edited: {cue} of another class"] = ("reliance", cue, "with_other_cue")
    if hidden := fixed.get("subject_hidden"):
        name = f"subject hidden, where chance is {100 * hidden['chance']:.0f}"
        measures[name] = ("subject_hidden", "accuracy")
    rows = [[name, *(cell(results, m, *path) for m in names)] for name, path in measures.items()]
    return Table(f"Accuracy (%), {seeds_phrase(results)}", ["", *names], rows)


def class_measures(results: Results) -> Table:
    """Each class against the rest."""
    names = model_names(results)
    keys = {"sensitivity": "class_recall", "specificity": "class_specificity", "AUC": "class_auc"}
    rows = [
        [label, name, *(cell(results, name, key, label) for key in keys.values())]
        for label in _shown_classes(results)
        for name in names
    ]
    return Table("Each class against the others (%)", ["class", "model", *keys], rows, 2)
