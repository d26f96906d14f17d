"""Lays out a DiffDiv run's results."""

from collections.abc import Mapping, Sequence

import numpy as np

from diffdiv_tf.evaluation import ACCURATE
from diffdiv_tf.settings import CONDITIONS, DiffDivSettings
from diffdiv_tf.wcst import cues_of
from shortcut_core.data.dataset import Dataset
from shortcut_core.report.cells import cell
from shortcut_core.report.page import Block, Picture, Report, Section, Sheet, Table
from shortcut_core.report.plots import heatmaps, line_charts
from shortcut_core.runs.sections import (
    Results,
    class_section,
    group_section,
    opening_sentences,
    provenance,
    training_curves,
)

_TRAINING = {
    "ood": "to disagree on real off-diagonal images",
    "diffusion": "to disagree on the diffusion model's samples",
    "blind": "each with blind spots of its own",
}


def _torn(results: Results) -> bool:
    """Whether most of the baseline's members drop the shortcut on the scored images."""
    shortcut = results["seeds"][0].get("shortcut")
    return bool(shortcut) and results["models"]["baseline"]["cue_share"][shortcut] < 0.5


def _other_cues(results: Results) -> list[str]:
    """All but the shortcut. A torn baseline has none to leave out."""
    shortcut = None if _torn(results) else results["seeds"][0]["shortcut"]
    return [cue for cue in results["models"]["baseline"]["cue_share"] if cue != shortcut]


def finding(results: Results) -> str:
    """What the baseline's members do, and what the last condition changed."""
    first, models = results["seeds"][0], results["models"]
    condition = [name for name in models if name != "selected"][-1]
    baseline, model, shortcut = models["baseline"], models[condition], first.get("shortcut")
    torn = _torn(results)
    if torn:
        opening = "The baseline's members follow no one cue"
    elif shortcut:
        share = baseline["cue_share"][shortcut]
        opening = f"{share:.0%} of the baseline's members classify by {shortcut}"
    else:
        opening = (
            f"Two baseline members disagree on {baseline['disagreement']:.1%} of held-out images"
        )
    if condition == "baseline":
        return f"{opening}."
    if shortcut:
        before, best = baseline["best_cue_accuracy"], model["best_cue_accuracy"]
        cue = max(_other_cues(results), key=best.get)
        change = f"the best accuracy on {cue} goes from {before[cue]:.0%} to {best[cue]:.0%}"
        if not torn:
            change = f"{model['averted_share']:.0%} clearly follow another cue, and {change}"
    else:
        change = f"they disagree on {model['disagreement']:.1%}"
    return (
        f"{opening}; after training {_TRAINING[condition]}, {change}, at a mean "
        f"validation accuracy of {model['validation_accuracy']:.1%}."
    )


def _table(results: Results, caption: str, columns: Mapping[str, Sequence[str]]) -> Table:
    """Counts and an objective's own values are shown as they are, and all else in percent."""

    def shown(name: str, path: Sequence[str]) -> str:
        plain = {"members": 0, "members_above_chance": 1, "objective_values": 3}
        style = {"scale": 1, "digits": plain[path[0]]} if path[0] in plain else {}
        return cell(results, name, *path, **style)

    rows = [[name, *(shown(name, path) for path in columns.values())] for name in results["models"]]
    return Table(caption, ["model", *columns], rows)


def _cue_section(results: Results, cues: Sequence[str], classes: int) -> Section:
    def by_cue(metric: str) -> dict[str, Sequence[str]]:
        return {cue: (metric, cue) for cue in cues}

    first = results["seeds"][0]
    overview = {
        "validation": ["validation_accuracy"],
        **{f"on {cue}": path for cue, path in by_cue("cue_share").items()},
        **{f"best {cue}": ("best_cue_accuracy", cue) for cue in _other_cues(results)},
    }
    strict = {
        "clearly on another cue (%)": ["averted_share"],
        "members above chance on another cue": ["members_above_chance"],
        "gain on averted cues (points)": ["averted_cue_gain"],
    }
    profiles = {name: np.array(list(by.values())) for name, by in first["cue_profiles"].items()}
    blocks: list[Block] = [
        _table(
            results,
            "Validation accuracy, share of members on each cue (the paper's Table 2), and the best "
            "member's accuracy on the others (%)",
            overview,
        ),
        "A member attends to the cue on which it scores highest, even if it is at chance on all. "
        f"The stricter counts need {first['clear_threshold']:.1%} on the cue (chance is "
        f"{1 / classes:.1%}) and {ACCURATE:.0%} on validation. The best member is chosen on other "
        "images than it is scored on.",
        _table(results, "Stricter counts, and the paper's Table 1", strict),
        heatmaps(
            "Which member uses which cue (the paper's Figure S5).",
            profiles,
            cues,
            "member",
            1 / classes,
        ),
        _table(
            results,
            "Members' mean accuracy (%), all combinations alike",
            by_cue("mean_cue_accuracy"),
        ),
        _table(
            results,
            "The same off the diagonal only, as in the paper",
            by_cue("off_diagonal_cue_accuracy"),
        ),
    ]
    return Section("Cues", blocks)


def _diversity_section(results: Results, picture: Sheet) -> Section:
    columns = {
        "members": ["members"],
        "disagreement": ["disagreement"],
        "member accuracy": ["member_accuracy"],
        "ensemble accuracy": ["ensemble_accuracy"],
    }
    baseline, selected = results["models"]["baseline"], results["seeds"][0]["selected"]
    if "worst_group_accuracy" in baseline:
        columns["worst group"] = ["worst_group_accuracy"]
    purpose = f", for {' and '.join(selected['cues'])}" if selected["cues"] else ""
    objectives = {name: ["objective_values", name] for name in baseline["objective_values"]}
    blocks: list[Block] = [
        _table(
            results,
            "Pairwise disagreement and held-out accuracy (%; the paper's Table S2)",
            columns,
        ),
        f"Selected: members {', '.join(map(str, selected['members']))} of {selected['from']}"
        f"{purpose}. Where there are cues, disagreement is measured off the diagonal and accuracy "
        "on it.",
        _table(
            results,
            "Each objective's value; lower is more diverse (the paper's Figure 5)",
            objectives,
        ),
        picture,
    ]
    return Section("Diversity and selection", blocks)


def _fidelity_section(first: Results, unit: str, picture: Sheet) -> Section:
    snapshots = first["fidelity"]["snapshots"]
    titles = {
        "validation_accuracy": "trial validation accuracy (%)",
        "pool_disagreement": "disagreement on samples (%)",
        "disagreement": "disagreement on real images (%)",
        "off_diagonal_fraction": "samples off the diagonal (%)",
    }
    x = [str(row["fidelity"]) for row in snapshots]
    panels = {
        title: {"diffusion": (x, [100 * row[key] for row in snapshots])}
        for key, title in titles.items()
        if key in snapshots[0]
    }
    blocks: list[Block] = [first["fidelity"]["reason"], picture]
    if panels:
        caption = "By fidelity (the paper's Figures 3 and 4). The choice rests on the first two."
        blocks.append(line_charts(caption, f"diffusion {unit}", panels))
    if oracle := first.get("oracle"):
        accuracies = ", ".join(f"{cue} {value:.0%}" for cue, value in oracle["accuracy"].items())
        blocks.append(
            f"An oracle judges which samples are off the diagonal. It scores {accuracies}, and "
            f"it wrongly puts {oracle['false_off_diagonal']:.0%} of real diagonal images off it."
        )
    return Section("Counterfactuals", blocks)


def _blind_spot_table(first: Results) -> Table:
    profile = first.get("cue_profiles", {}).get("blind", {})
    rows = [
        [str(member), aspects, *(f"{100 * scores[member]:.1f}" for scores in profile.values())]
        for member, aspects in enumerate(first["blind_spots"])
    ]
    caption = "What was randomised in each member's training images"
    if profile:
        caption += ", and the member's accuracy on each cue (%)"
    return Table(caption, ["member", "blind to", *profile], rows, 2)


def trade_off_picture(runs: Mapping[str, Results]) -> list[Picture]:
    """Figure 6: each ensemble's change from its own run's baseline."""
    points: dict[str, tuple[list[float], list[float]]] = {}
    for run in runs.values():
        baseline = run["models"]["baseline"]
        for name in (name for name in CONDITIONS[1:] if name in run["models"]):
            for axis, key in zip(
                points.setdefault(name, ([], [])),
                ("disagreement", "validation_accuracy"),
                strict=True,
            ):
                axis.append(100 * (run["models"][name][key] - baseline[key]))
    caption = "Diversity against accuracy, as changes from the baseline (the paper's Figure 6)."
    panels = {"change in validation accuracy (points)": points}
    return (
        [line_charts(caption, "change in disagreement (points)", panels, joined=False)]
        if points
        else []
    )


def build_report(
    results: Results, dataset: Dataset, settings: DiffDivSettings, pictures: Mapping[str, Sheet]
) -> Report:
    """The whole page."""
    first, cues = results["seeds"][0], cues_of(dataset)
    sections = [_diversity_section(results, pictures["split"])]
    if cues:
        sections.insert(0, _cue_section(results, cues.names, len(dataset.classes)))
    if "fidelity" in first:
        sections.insert(1, _fidelity_section(first, settings.fidelity_unit, pictures["samples"]))
    if "blind_spots" in first:
        sections.insert(1, Section("Blind spots", [_blind_spot_table(first)]))
    training: list[Block] = [
        f"{settings.members} members; objective {settings.objective}; gamma {settings.weight:g}.",
        *training_curves(results, "cross_entropy", "validation_accuracy"),
        *trade_off_picture({"": results}),
    ]
    sections += [
        Section("Training", training),
        class_section(results, dataset),
        *group_section(results),
        provenance(dataset, settings),
    ]
    # With cues, the test images conflict by design, and the finding says which cue is followed.
    opening = [] if cues else opening_sentences(results, dataset, settings.evaluate_on)
    sentences = [*opening, finding(results)]
    return Report(f"DiffDiv on {dataset.name}", " ".join(filter(None, sentences)), sections)


def sweep_measures(run: Results) -> dict[str, tuple[str, ...]]:
    """The columns of a sweep's table."""
    measures: dict[str, tuple[str, ...]] = {
        "disagreement": ("disagreement",),
        "validation accuracy": ("validation_accuracy",),
    }
    if shares := run["models"]["baseline"].get("cue_share"):
        shortcut = max(shares, key=shares.get)
        measures |= {
            f"share on {shortcut}": ("cue_share", shortcut),
            "clearly averted": ("averted_share",),
        }
        measures |= {f"best {cue}": ("best_cue_accuracy", cue) for cue in shares if cue != shortcut}
        measures["gain on averted cues"] = ("averted_cue_gain",)
    return measures
