"""The page of `fix`: before and after, each finding, and what was done and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shortcut_core.audit.data import DataAudit
from shortcut_core.cues.registry import CUES
from shortcut_core.data.dataset import Dataset
from shortcut_core.report.cells import cell
from shortcut_core.report.page import Block, Report, Section, Sheet, Table
from shortcut_core.report.plots import image_grid
from shortcut_core.report.wording import listed
from shortcut_core.runs import sections
from shortcut_core.runs.sections import Results
from shortcut_tools.repair.repairing import Decision, Repair
from shortcut_tools.repair.settings import FixSettings
from shortcut_tools.repair.verdict import verdict

_MODELS = ("baseline", "fixed")


@dataclass(frozen=True)
class Shown:
    """The first seed's work, which is the one that the page describes and that is exported."""

    audit: DataAudit
    repair: Repair
    sheets: Sequence[Sheet]


def _before_and_after(results: Results, decision: Decision, split: str) -> Table:
    measures: dict[str, tuple[str, ...]] = {
        f"{split} images": ("accuracy",),
        "worst class": ("worst_class_accuracy",),
    }
    if "worst_group_accuracy" in results["models"]["fixed"]:
        measures["worst group"] = ("worst_group_accuracy",)
    if split != "validation":
        measures["ordinary validation images"] = ("validation_accuracy",)
    for cue in decision.removed:
        if cue in results["models"]["fixed"]["reliance"]:
            measures[f"edited: {cue} of another class"] = ("reliance", cue, "with_other_cue")
    rows = [[name, *(cell(results, m, *path) for m in _MODELS)] for name, path in measures.items()]
    return Table(f"Accuracy (%), {sections.seeds_phrase(results)}", ["", *_MODELS], rows)


def _reliance_cell(reliance: Mapping[str, Any] | None) -> str:
    if reliance is None:
        return "not checked"
    low, high = (100 * end for end in reliance["interval"])
    points = 100 * reliance["strength"]
    return f"{reliance['status'].replace('_', ' ')}: {points:.0f} ({low:.0f} to {high:.0f})"


def _findings(results: Results, shown: Shown) -> Section:
    decision, models = shown.repair.decision, results["seeds"][0]["models"]
    found = [finding for finding in shown.audit.findings if finding.status == "found"]
    cues = dict.fromkeys([*decision.removed, *(finding.cue for finding in found), *decision.left])
    action = (
        "Not removed: no repair was kept."
        if decision.approach == "none"
        else "The repair was aimed at it."
    )
    rows = [
        [
            cue,
            decision.left.get(cue, action),
            *(_reliance_cell(models[name]["reliance"].get(cue)) for name in _MODELS),
        ]
        for cue in cues
    ]
    blocks: list[Block] = []
    if rows:
        caption = (
            "Points of accuracy lost when held-out images get another class's cue and not their "
            "own class's, with the 95% interval"
        )
        blocks.append(Table(caption, ["cue", "what was done", *_MODELS], rows, 2))
        blocks.append(
            "The repair learns from the same kind of swap, on other images. A swap that moves only "
            "a part of a cue can flatter it, so real images that go against the shortcut are the "
            "better proof. The data cannot tell a shortcut from a real feature: if a cue will hold "
            "in use, name it in --allow. To remove one that was left, name it in --remove."
        )
    blocks += [finding.sentence for finding in found]
    for target in shown.repair.plan.targets:
        if len(target.shown):
            labels = [shown.audit.classes[label] for label in target.split.labels[target.shown]]
            caption = f"Training images in which {CUES[target.finding.cue].noun} is clearest."
            blocks.append(image_grid(caption, {"": target.split.images[target.shown]}, labels))
    others = [finding for finding in shown.audit.findings if finding.status != "found"]
    if clear := list(dict.fromkeys(f.cue for f in others if f.status == "clear")):
        blocks.append(f"Clear in the training images: {', '.join(clear)}.")
    blocks += [f"Not checked, {f.cue}: {f.sentence}" for f in others if f.status == "not_checked"]
    audited = {finding.cue for finding in shown.audit.findings}
    skipped = [cue for cue in CUES if cue not in audited]
    blocks.append(f"`shortcut audit` also checks {listed(skipped)}, which this run did not.")
    return Section("Findings", blocks)


def _what_was_done(decision: Decision) -> Section:
    blocks: list[Block] = []
    if decision.approach == "none":
        blocks.append(f"The fixed model is the baseline, as {decision.reason}.")
    elif decision.approach == "head":
        blocks.append(
            "The network's features were kept, as it is frozen or large. Its last layer was "
            "refitted to weigh the exceptions more, and to hold steady under any swaps."
        )
    else:
        blocks.append(
            "The whole network was trained, as it is small or --finetune was given. Exceptions "
            "were drawn more often, and every image took any removed cues from a random other one."
        )
    if decision.groups:
        blocks.append(f"The groups came from {listed(decision.groups)}.")
    elif decision.exceptions is not None:
        blocks.append(
            f"{decision.exceptions:,} training images were taken for exceptions, as the cue alone "
            "points to another class or they are examples."
        )
    if decision.examples:
        blocks.append(f"{decision.examples:,} examples were learned from.")
    if decision.max_cost is not None:
        blocks.append(
            f"It was allowed to cost {100 * decision.max_cost:.1f} points on ordinary images. "
            "--max_cost sets another limit."
        )
    if decision.search:
        heads = [("plain", decision.search["plain"])]
        heads += [("averaged", head) for head in decision.search["chosen"]]
        rows = [
            [
                role,
                *(f"{head[key]:g}" for key in ("exponent", "steadiness", "ridge")),
                *(f"{100 * head[key]:.1f}" for key in ("accuracy", "score")),
            ]
            for role, head in heads
        ]
        header = ["head", "weights' exponent", "steadiness", "ridge", "accuracy", "worst groups"]
        blocks.append(
            Table("Last layers, cross-validated on the training images (%)", header, rows)
        )
    return Section("What was done", blocks)


def fix_report(results: Results, shown: Shown, dataset: Dataset, settings: FixSettings) -> Report:
    """The page. With several seeds, its sentences are about the first."""
    first, decision, split = results["seeds"][0], shown.repair.decision, settings.evaluate_on
    parts = [
        Section("Before and after", [_before_and_after(results, decision, split), *shown.sheets]),
        _findings(results, shown),
        _what_was_done(decision),
        *sections.group_section(results),
        sections.class_section(results, dataset),
        sections.provenance(dataset, settings),
    ]
    headline = verdict(first["models"], first["repair"], settings.remove, split)
    if len(results["seeds"]) > 1:
        headline += " These sentences are about the first seed, whose models are exported."
    return Report(f"Repair on {dataset.name}", headline, parts)
