"""The page of `fix`: the verdict and its picture, the next step, and what was found and done."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shortcut_core.audit.checks import checks_named
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.splits.carving import unscored_sentences
from shortcut_core.methods.registry import METHODS
from shortcut_core.report.page import Block, Command, Report, Section, Sheet, Table
from shortcut_core.report.wording import listed
from shortcut_core.runs import sections
from shortcut_core.runs.left_out import left_out_sentences
from shortcut_core.runs.sections import Results
from shortcut_tools.fixing import tables
from shortcut_tools.fixing.outcome import Outcome
from shortcut_tools.fixing.picture import groups_picture, groups_table
from shortcut_tools.fixing.recall import recall_section
from shortcut_tools.fixing.settings import FixSettings
from shortcut_tools.fixing.small import SmallOutcome
from shortcut_tools.fixing.verdict import Verdict

_RELIANCE = {"found": "relies on it", "clear": "does not rely on it", "not_checked": "unclear"}
_EVIDENCE = {
    "user": "you said that it is not part of the class",
    "mark": "it is a small added mark",
    "images": "real images go against it and still look like their own class",
    "names": "the class names describe the images, and do not refer to it",
}


@dataclass(frozen=True)
class Shown:
    """The first seed's work, which is the one that the page describes and that is exported.

    Attributes:
      outcome: What was done and measured.
      verdict: Its three sentences.
      notes: What else a reader must know before trusting a figure.
      steps: The sections on what to do next.
      sheets: Edited images, with the models' answers.
      small: The proof of the model that --deploy asked for.
      thresholds: The record of --recall for each model that has a threshold.
    """

    outcome: Outcome
    verdict: Verdict
    notes: Sequence[str]
    steps: Sequence[Section]
    sheets: Sequence[Sheet]
    small: SmallOutcome | None
    thresholds: Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class FixReport(Report):
    """A report whose summary has more than one paragraph."""

    paragraphs: Sequence[str]

    def summary(self) -> str:
        return "\n\n".join([self.finding, *self.paragraphs])


def _proof_sentences(outcome: Outcome) -> list[str]:
    comparison = outcome.comparison
    if comparison is None or not outcome.choice.method or not comparison.against.images:
        return []
    gain, sharing, folded = comparison.gain, comparison.sharing, len(outcome.choice.rows)
    images = "held-out images"
    if outcome.is_edited:
        images += " that were edited, as too few real ones go against the shortcut"
    elif folded:
        images += f", and {folded:,} training images in cross-validation of the whole procedure"
    value, low, high = (f"{100 * one:+z.0f}" for one in (gain.value, gain.low, gain.high))
    sentences = [
        f"With all groups equally common, the repair changes the accuracy by {value} points "
        f"(95% interval {low} to {high}). That rests on {images}."
    ]
    before, after = sharing.before["accuracy"], sharing.after["accuracy"]
    if sharing.images and round(after, 2) < round(before, 2) and outcome.status != "not_repaired":
        sentences.append(
            f"On images that share the shortcut, accuracy goes from {before:.0%} to {after:.0%}. "
            "That is the expected price, since the shortcut had raised it."
        )
    return sentences


def _before_and_after(results: Results, shown: Shown, split: str) -> Section:
    blocks: list[Block] = [
        tables.before_and_after(results, shown.outcome.diagnosis.plan.cues, split),
        *shown.sheets,
        tables.class_measures(results),
    ]
    if results["models"]["fixed"]["subject_hidden"]:
        blocks.append(
            "With the subject hidden, a model that needs the subject falls towards chance. Parts "
            "of the subject that the mask missed count too."
        )
    return Section(f"On the {split} images", blocks)


def _reliance_cell(reliance: Mapping[str, Any] | None) -> str:
    if reliance is None or not reliance["images"]:
        return "not tested"
    low, high = (100 * end for end in reliance["interval"])
    points = 100 * reliance["strength"]
    return f"{points:.0f} ({low:.0f} to {high:.0f}): {_RELIANCE[reliance['status']]}"


def _findings(results: Results, outcome: Outcome) -> Section:
    audit, plan = outcome.diagnosis.audit, outcome.diagnosis.plan
    names, done = tables.model_names(results), dict[str, str]()
    for target in plan.targets:
        action = "Removed" if outcome.choice.method else "Tried"
        done.setdefault(target.suspect.name, f"{action}, since {_EVIDENCE[target.evidence]}.")
    rows = [
        [cue, what, *(_reliance_cell(outcome.models[name]["reliance"].get(cue)) for name in names)]
        for cue, what in (done | plan.left).items()
    ]
    blocks: list[Block] = []
    if rows:
        caption = (
            "Points of accuracy lost when held-out images are given another class's cue in place "
            "of their own class's, with the 95% interval"
        )
        blocks.append(Table(caption, ["cue", "what was done", *names], rows, 2))
        blocks.append(
            "If a cue will still predict the class after deployment, name it in --allow. To "
            "remove one that was left, name it in --remove."
        )
    blocks += [f.sentence for f in audit.findings if f.status == "found" and not f.explained_by]
    if clear := list(dict.fromkeys(f.cue for f in audit.findings if f.status == "clear")):
        blocks.append(f"Clear in the training images: {', '.join(clear)}.")
    unchecked = [finding for finding in audit.findings if finding.status == "not_checked"]
    blocks += [f"Not checked, {finding.cue}: {finding.sentence}" for finding in unchecked]
    audited = {finding.cue for finding in audit.findings}
    skipped = [cue for cue in checks_named(None) if cue not in audited]
    blocks.append(f"`shortcut audit` also checks {listed(skipped)}, which this run did not.")
    return Section("Findings", blocks)


def _what_was_done(outcome: Outcome) -> Section:
    choice, blocks = outcome.choice, list[Block]()
    if choice.method is None:
        blocks.append(f"The fixed model is the baseline, as {outcome.reason}.")
    else:
        blocks.append(f"The best repair was {choice.method}. {METHODS[choice.method].summary}")
    if outcome.alternative:
        blocks.append(f"models/alternative was made by {outcome.alternative.method}.")
    if choice.selection and choice.selection.records:
        rows = [
            [
                one["method"] + (", chosen" if place == choice.selection.winner else ""),
                ", ".join(f"{name} {value:g}" for name, value in one["settings"].items()),
                *(f"{100 * one[key]:.1f}" for key in ("accuracy", "score")),
            ]
            for place, one in enumerate(choice.selection.records)
        ]
        caption = "Candidates, on training or validation images that each did not learn from (%)"
        header = ["repair", "settings", "accuracy", "expected mean of the groups"]
        blocks.append(Table(caption, header, rows, 2))
    if choice.not_tried:
        reasons = list(choice.not_tried.items())
        blocks.append(Table("Repairs that were not tried", ["repair", "why"], reasons, 2))
    return Section("What was done", blocks)


def _for_terminal(section: Section) -> str:
    lines = [
        f"{block.when}\n  {block.command}" if isinstance(block, Command) else block
        for block in section.blocks
        if isinstance(block, Command | str)
    ]
    return "\n".join(lines)


def fix_report(results: Results, shown: Shown, dataset: Dataset, settings: FixSettings) -> Report:
    """The page. With several seeds, its sentences are about the first."""
    outcome, split = shown.outcome, settings.evaluate_on
    notes = [
        *shown.notes,
        *left_out_sentences(results, dataset, split),
        *unscored_sentences(dataset, split),
    ]
    if len(results["seeds"]) > 1:
        notes.append("The verdict is about the first seed, whose models are exported.")
    proof, picture = _proof_sentences(outcome), groups_picture(outcome)
    deployment = [shown.small.section(split)] if shown.small else []
    if shown.thresholds:
        deployment.append(recall_section(shown.thresholds, split))
    parts = [
        Section("", [*([picture] if picture else []), *proof, *notes]),
        *deployment,
        *shown.steps,
        _before_and_after(results, shown, split),
        _findings(results, outcome),
        _what_was_done(outcome),
        *sections.group_section(results),
        sections.class_section(results, dataset),
        sections.provenance(dataset, settings),
    ]
    table = groups_table(outcome) or tables.before_and_after(results, (), split)
    paragraphs = [f"{table.caption}\n{table.text()}", " ".join(proof), " ".join(notes)]
    paragraphs += map(_for_terminal, [*deployment, *shown.steps])
    title = f"Repair on {dataset.name}"
    return FixReport(title, shown.verdict.text, parts, list(filter(None, paragraphs)))
