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
    "ood": "to disagree on real images whose cues conflict",
    "diffusion": "to disagree on the diffusion model's samples",
    "blind": "with blind spots",
}


def _baseline_is_divided(results: Results) -> bool:
    """Whether the data has cues, and under half of the baseline's members follow the shortcut."""
    shortcut = results["seeds"][0].get("shortcut")
    return bool(shortcut) and results["models"]["baseline"]["cue_share"][shortcut] < 0.5


def _other_cues(results: Results) -> list[str]:
    """Every cue but the shortcut. If the baseline is divided, no cue counts as the shortcut."""
    shortcut = None if _baseline_is_divided(results) else results["seeds"][0]["shortcut"]
    return [cue for cue in results["models"]["baseline"]["cue_share"] if cue != shortcut]


def finding(results: Results) -> str:
    """Says what the baseline's members do, and what the last condition changed."""
    first_seed, models = results["seeds"][0], results["models"]
    condition = [name for name in models if name != "selected"][-1]
    baseline, model, shortcut = models["baseline"], models[condition], first_seed.get("shortcut")
    is_divided = _baseline_is_divided(results)
    if is_divided:
        opening = "No single cue is followed by most of the baseline's members."
    elif shortcut:
        share = baseline["cue_share"][shortcut]
        opening = f"{share:.0%} of the baseline's members classify by {shortcut}."
    else:
        opening = (
            f"On average, two of the baseline's members disagree on {baseline['disagreement']:.1%} "
            "of held-out images."
        )
    if condition == "baseline":
        return opening
    if shortcut:
        before, best = baseline["best_cue_accuracy"], model["best_cue_accuracy"]
        cue = max(_other_cues(results), key=best.get)
        change = (
            f"the best member's accuracy on {cue} goes from {before[cue]:.0%} to {best[cue]:.0%}"
        )
        if not is_divided:
            share = model["averted_share"]
            change = f"{share:.0%} of the members clearly follow another cue, and {change}"
    else:
        change = f"two members disagree on {model['disagreement']:.1%}"
    return (
        f"{opening} After training {_TRAINING[condition]}, {change}. The members' mean validation "
        f"accuracy is then {model['validation_accuracy']:.1%}."
    )


def _table(results: Results, caption: str, columns: Mapping[str, Sequence[str]]) -> Table:
    """A row for each model. Values are in percent, except counts and the objectives' values."""

    def shown(name: str, path: Sequence[str]) -> str:
        plain = {"members": 0, "members_above_chance": 1, "objective_values": 3}
        style = {"scale": 1, "digits": plain[path[0]]} if path[0] in plain else {}
        return cell(results, name, *path, **style)

    rows = [[name, *(shown(name, path) for path in columns.values())] for name in results["models"]]
    return Table(caption, ["model", *columns], rows)


def _cue_section(results: Results, cues: Sequence[str], classes: int) -> Section:
    def by_cue(metric: str) -> dict[str, Sequence[str]]:
        return {cue: (metric, cue) for cue in cues}

    first_seed = results["seeds"][0]
    overview = {
        "validation": ["validation_accuracy"],
        **{f"follow {cue}": path for cue, path in by_cue("cue_share").items()},
        **{f"best on {cue}": ("best_cue_accuracy", cue) for cue in _other_cues(results)},
    }
    strict = {
        "clearly follow another cue (%)": ["averted_share"],
        "members above chance on another cue": ["members_above_chance"],
        "accuracy gained on the other cues (points)": ["averted_cue_gain"],
    }
    profiles = {
        name: np.array(list(by.values())) for name, by in first_seed["cue_profiles"].items()
    }
    blocks: list[Block] = [
        _table(
            results,
            "Validation accuracy, the share of members that follow each cue (the paper's Table 2), "
            "and the best member's accuracy on each cue other than the shortcut (%)",
            overview,
        ),
        "As in the paper, a member is counted as following the cue on which it is most accurate, "
        "even if it is at chance on every cue. In the stricter counts below, a member also needs "
        f"{first_seed['clear_threshold']:.1%} accuracy on the cue (chance is "
        f"{1 / classes:.1%}) and {ACCURATE:.0%} validation accuracy. The best member is chosen on "
        "one set of images and scored on another.",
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
            "Members' mean accuracy on each cue (%), weighting all combinations of cues equally",
            by_cue("mean_cue_accuracy"),
        ),
        _table(
            results,
            "Members' mean accuracy on each cue (%), only on images whose cues conflict, as in the "
            "paper",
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
    purpose = f" for {' and '.join(selected['cues'])}" if selected["cues"] else ""
    objectives = {name: ["objective_values", name] for name in baseline["objective_values"]}
    blocks: list[Block] = [
        _table(
            results,
            "Pairwise disagreement and held-out accuracy (%; the paper's Table S2)",
            columns,
        ),
        f"Members selected from the {selected['from']} ensemble{purpose}: "
        f"{', '.join(map(str, selected['members']))}. If the data has cues, disagreement is "
        "measured on images whose cues conflict, and accuracy on images whose cues agree.",
        _table(
            results,
            "Each objective's value; lower is more diverse (the paper's Figure 5)",
            objectives,
        ),
        picture,
    ]
    return Section("Diversity and selection", blocks)


def _fidelity_section(first_seed: Results, unit: str, picture: Sheet) -> Section:
    snapshots = first_seed["fidelity"]["snapshots"]
    titles = {
        "validation_accuracy": "trial validation accuracy (%)",
        "pool_disagreement": "disagreement on samples (%)",
        "disagreement": "disagreement on real images (%)",
        "off_diagonal_fraction": "samples whose cues conflict (%)",
    }
    x = [str(row["fidelity"]) for row in snapshots]
    panels = {
        title: {"diffusion": (x, [100 * row[key] for row in snapshots])}
        for key, title in titles.items()
        if key in snapshots[0]
    }
    blocks: list[Block] = [first_seed["fidelity"]["reason"], picture]
    if panels:
        caption = (
            "The effect of training the diffusion model longer (the paper's Figures 3 and 4). Only "
            "validation accuracy and disagreement on samples are used to choose the fidelity."
        )
        blocks.append(line_charts(caption, f"diffusion {unit}", panels))
    if oracle := first_seed.get("oracle"):
        accuracies = ", ".join(f"{cue} {value:.0%}" for cue, value in oracle["accuracy"].items())
        blocks.append(
            "A classifier trained on cue labels (the oracle) decides whether a sample's cues "
            f"conflict. Its accuracy on real images is: {accuracies}. It wrongly finds a conflict "
            f"in {oracle['false_off_diagonal']:.0%} of the real images whose cues agree."
        )
    return Section("Counterfactuals", blocks)


def _blind_spot_table(first_seed: Results) -> Table:
    profile = first_seed.get("cue_profiles", {}).get("blind", {})
    rows = [
        [str(member), aspects, *(f"{100 * scores[member]:.1f}" for scores in profile.values())]
        for member, aspects in enumerate(first_seed["blind_spots"])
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
    """Builds the run's report."""
    first_seed, cues = results["seeds"][0], cues_of(dataset)
    sections = [_diversity_section(results, pictures["disagreement"])]
    if cues:
        sections.insert(0, _cue_section(results, cues.names, len(dataset.classes)))
    if "fidelity" in first_seed:
        sections.insert(
            1, _fidelity_section(first_seed, settings.fidelity_unit, pictures["samples"])
        )
    if "blind_spots" in first_seed:
        sections.insert(1, Section("Blind spots", [_blind_spot_table(first_seed)]))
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
            f"share that follow {shortcut}": ("cue_share", shortcut),
            "clearly follow another cue": ("averted_share",),
        }
        measures |= {
            f"best on {cue}": ("best_cue_accuracy", cue) for cue in shares if cue != shortcut
        }
        measures["accuracy gained on the other cues"] = ("averted_cue_gain",)
    return measures
