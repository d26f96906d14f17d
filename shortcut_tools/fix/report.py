"""The page of `fix`: before and after, each finding, and what was done and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shortcut_core.audit.checks import checks_named
from shortcut_core.audit.sentences import noun_of
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.splits.carving import leak_sentences, unscored_sentences
from shortcut_core.methods.fix.choice import Decision
from shortcut_core.methods.fix.diagnosis import Diagnosis
from shortcut_core.methods.registry import METHODS
from shortcut_core.report.page import Block, Report, Section, Sheet, Table
from shortcut_core.report.plots import image_grid
from shortcut_core.report.wording import listed
from shortcut_core.runs import sections
from shortcut_core.runs.sections import Results
from shortcut_tools.fix import tables
from shortcut_tools.fix.advice import Advice
from shortcut_tools.fix.settings import FixSettings
from shortcut_tools.fix.verdict import ClassFall, Verdict


@dataclass(frozen=True)
class Shown:
    """The first seed's work, which is the one that the page describes and that is exported."""

    diagnosis: Diagnosis
    decision: Decision
    sheets: Sequence[Sheet]
    falls: Sequence[ClassFall]
    advice: Advice
    verdict: Verdict
    asks: Sequence[Section]


def _before_and_after(results: Results, shown: Shown, split: str) -> Section:
    removed, falls = shown.decision.removed, shown.falls
    blocks: list[Block] = [tables.before_and_after(results, removed, falls, split)]
    if groups := results["seeds"][0]["models"]["fixed"]["real_groups"]:
        blocks.append(tables.real_groups(results, shown.advice.nouns[groups["cue"]], falls))
    blocks += [*shown.sheets, tables.class_measures(results, falls)]
    if results["models"]["fixed"]["subject_hidden"]:
        blocks.append(
            "With the subject hidden, a model that needs the subject falls towards chance. Parts "
            "of the subject that the mask missed count too."
        )
    return Section("Before and after", blocks)


def _reliance_cell(reliance: Mapping[str, Any] | None) -> str:
    if reliance is None or not reliance["images"]:
        return "not checked"
    low, high = (100 * end for end in reliance["interval"])
    points = 100 * reliance["strength"]
    return f"{reliance['status'].replace('_', ' ')}: {points:.0f} ({low:.0f} to {high:.0f})"


def _findings(results: Results, shown: Shown) -> Section:
    decision, models = shown.decision, results["seeds"][0]["models"]
    names = tables.model_names(results)
    found = [finding for finding in shown.diagnosis.audit.findings if finding.status == "found"]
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
            *(_reliance_cell(models[name]["reliance"].get(cue)) for name in names),
        ]
        for cue in cues
    ]
    blocks: list[Block] = []
    if rows:
        caption = (
            "Points of accuracy lost when held-out images have another class's cue and not their "
            "own class's, with the 95% interval"
        )
        blocks.append(Table(caption, ["cue", "what was done", *names], rows, 2))
        blocks.append(
            "A phrase is tested on real images. Other cues are tested by edits that the repair did "
            "not train on, where the cue's own measures show that it moved. The data cannot tell "
            "a shortcut from a real feature: if a cue will hold in use, name it in --allow. To "
            "remove one that was left, name it in --remove."
        )
    unproved = [r for r in models["fixed"]["reliance"].values() if r["status"] == "not_checked"]
    blocks += [f"The fixed model: {reliance['sentence']}" for reliance in unproved]
    blocks += [finding.sentence for finding in found]
    for target in shown.diagnosis.plan.targets:
        if len(target.shown):
            labels = [
                shown.diagnosis.audit.classes[label] for label in target.split.labels[target.shown]
            ]
            noun = noun_of(target.cue, target.finding.phrase)
            caption = f"Training images in which {noun} is clearest."
            blocks.append(image_grid(caption, {"": target.split.images[target.shown]}, labels))
    others = [finding for finding in shown.diagnosis.audit.findings if finding.status != "found"]
    if clear := list(dict.fromkeys(f.cue for f in others if f.status == "clear")):
        blocks.append(f"Clear in the training images: {', '.join(clear)}.")
    blocks += [f"Not checked, {f.cue}: {f.sentence}" for f in others if f.status == "not_checked"]
    audited = {finding.cue for finding in shown.diagnosis.audit.findings}
    skipped = [cue for cue in checks_named(None) if cue not in audited]
    blocks.append(f"`shortcut audit` also checks {listed(skipped)}, which this run did not.")
    return Section("Findings", blocks)


def _contest(search: Mapping[str, Any]) -> Table:
    entries = [("baseline", search["plain"])]
    entries += [("chosen", one) for one in search["chosen"]]
    entries += [("its best", one) for one in search["best"] if one not in search["chosen"]]
    rows = [
        [
            role if role == one["method"] else f"{one['method']}, {role}",
            ", ".join(f"{name} {value:g}" for name, value in one["settings"].items()),
            *(f"{100 * one[key]:.1f}" for key in ("accuracy", "score")),
        ]
        for role, one in entries
    ]
    caption = "Candidates, on training or validation images that each did not learn from (%)"
    return Table(caption, ["repair", "settings", "accuracy", "worst groups"], rows, 2)


def _what_was_done(decision: Decision) -> Section:
    blocks: list[Block] = []
    if decision.method is None:
        blocks.append(f"The fixed model is the baseline, as {decision.reason}.")
    else:
        blocks.append(f"The best repair was {decision.method}. {METHODS[decision.method].summary}")
    if decision.method and decision.search and len(decision.search["chosen"]) > 1:
        blocks.append(
            "The baseline's features were kept, under the mean of the chosen last layers."
        )
    if decision.groups:
        blocks.append(f"The groups came from {listed(decision.groups)}.")
    elif decision.exceptions is not None:
        blocks.append(
            f"{decision.exceptions:,} training images were taken to conflict with the shortcut, as "
            "the cue alone points to another class or they are examples."
        )
    if decision.examples:
        blocks.append(f"{decision.examples:,} examples were learned from.")
    if decision.max_cost is not None:
        blocks.append(
            f"It was allowed to cost {100 * decision.max_cost:.1f} points on ordinary images. "
            "--max_cost sets another limit."
        )
    if decision.search:
        blocks.append(_contest(decision.search))
    if decision.not_tried:
        blocks.append(
            Table(
                "Repairs that were not tried",
                ["repair", "why"],
                list(decision.not_tried.items()),
                2,
            )
        )
    return Section("What was done", blocks)


def fix_report(results: Results, shown: Shown, dataset: Dataset, settings: FixSettings) -> Report:
    """The page. With several seeds, its sentences are about the first."""
    decision, split = shown.decision, settings.evaluate_on
    parts = [
        _before_and_after(results, shown, split),
        *shown.asks,
        _findings(results, shown),
        _what_was_done(decision),
        *sections.group_section(results),
        sections.class_section(results, dataset),
        sections.provenance(dataset, settings),
    ]
    sentences = [
        *sections.missed_class_sentences(results, ["fixed"], dataset.classes),
        shown.verdict.text,
        *leak_sentences(dataset, split),
        *unscored_sentences(dataset, split),
    ]
    headline = " ".join(sentences)
    if len(results["seeds"]) > 1:
        headline += " These sentences are about the first seed, whose models are exported."
    return Report(f"Repair on {dataset.name}", headline, parts)
