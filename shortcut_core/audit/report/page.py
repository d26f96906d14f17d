"""Renders an Audit as one self-contained page. Nothing is decided here."""

import base64
import hashlib
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from shortcut_core.audit.outcome import Audit
from shortcut_core.audit.report.kind_sheets import kind_sheets, mislabelled_sheet
from shortcut_core.audit.report.sheets import (
    Sheet,
    data_sheets,
    leak_sheets,
    masks_sheet,
    model_sheets,
    slice_sheet,
)
from shortcut_core.audit.sentences import noun_of
from shortcut_core.config.presets import as_flag
from shortcut_core.cues.registry import CUES
from shortcut_core.data.dataset import Dataset
from shortcut_core.leaks.registry import LEAKS
from shortcut_core.report.cells import as_text
from shortcut_core.report.finding import Finding
from shortcut_core.report.page import Report, Section
from shortcut_core.report.plots import image_url

_SKIPPED_LISTED = 50
_FINDINGS_WITH_PICTURES = 24  # Data with many classes can have hundreds of findings.


@dataclass(frozen=True)
class _Shown:
    """A finding, with its pictures."""

    finding: Finding
    sheets: Sequence[Sheet]
    can_be_marked: bool

    @property
    def advice(self) -> str:
        finding = self.finding
        if finding.leak:
            return LEAKS[finding.cue].advice
        if finding.explained_by in ("cluster", "attribute") and not finding.counts:
            return (
                "This is one way in which the kinds of image differ. It needs no separate repair."
            )
        if finding.scope == "data":
            return " ".join(filter(None, [CUES[finding.cue].advice, finding.collect]))
        noun = noun_of(CUES[finding.cue], finding.phrase)
        return (
            f"Expect mistakes wherever {noun} no longer predicts the class. If that can happen "
            "after deployment, repair the model."
        )


@dataclass(frozen=True)
class _Choice:
    """A checkbox that adds `value` to a flag of `shortcut fix`."""

    flag: str
    value: str
    title: str

    @property
    def typed(self) -> str:
        """The value as it is typed in a comma-separated flag, in quotes if it has a comma."""
        return as_flag([self.value])


@dataclass(frozen=True)
class AuditReport(Report):
    """The audit's page, with a summary for the terminal."""

    page: str
    lines: Sequence[str]

    @classmethod
    def of(cls, audit: Audit, dataset: Dataset, page: str) -> "AuditReport":
        """The summary has a line for each of the audit's main findings."""
        lines = [
            f"{finding.strength:.2f}  {finding.scope:5}  {finding.cue:10}  {finding.sentence}"
            for finding in audit.main_findings
        ]
        lines += [finding.collect for finding in audit.main_findings if finding.collect][:1]
        if more := sum(finding.status == "found" for finding in audit.findings) - len(
            audit.main_findings
        ):
            lines.append(f"The report has {more} more {'findings' if more > 1 else 'finding'}.")
        if suspects := sum(len(finding.mislabelled) for finding in audit.findings):
            lines.append(f"Images that look mislabelled: {suspects:,}. The report shows them.")
        if audit.model:
            lines.append(audit.held_out_sentence)
        return cls(f"Audit of {dataset.name}", audit.verdict, (), page, lines)

    def html(self) -> str:
        return self.page

    def summary(self) -> str:
        return "\n".join([self.finding, "", *self.lines]).rstrip()


def _found(audit: Audit, can_mark: bool) -> list[_Shown]:
    sheets = {
        id(t.finding): model_sheets(t, audit.data.classes)
        for t in (audit.model.tests if audit.model else ())
    }
    for detection in audit.data.detections:
        if detection.is_found and len(sheets) < _FINDINGS_WITH_PICTURES:
            sheets_of = kind_sheets if detection.reading.kinds else data_sheets
            sheets[id(detection.finding)] = sheets_of(detection, audit.data.classes)
    for overlap in audit.data.overlaps:
        sheets[id(overlap.finding)] = leak_sheets(
            overlap, audit.data.everything, audit.data.classes
        )
    markable = {id(d.finding) for d in audit.data.detections if can_mark and d.swap}
    return [
        _Shown(f, sheets.get(id(f), ()), id(f) in markable)
        for f in audit.findings
        if f.status == "found"
    ]


def _choices(audit: Audit) -> list[_Choice]:
    """What `fix` could remove. None starts ticked, as a tick overrides the rule of evidence."""
    found = [d for d in audit.data.detections if d.is_found]
    removable = [d.cue for d in found if d.swap or d.reading.phrase or d.reading.kinds]
    columns = [d.reading.column for d in found if d.reading.column is not None]
    return [
        *(
            _Choice("remove", cue.name, f"Stop relying on {cue.noun}")
            for cue in dict.fromkeys(removable)
        ),
        *(_Choice("groups", name, f"Balance the groups of {name}") for name in columns),
    ]


def render_page(
    audit: Audit,
    dataset: Dataset,
    fix_words: Sequence[str],
    settings: Sequence[str],
    *,
    sections: Sequence[Section] = (),
    verdict: str | None = None,
    table_note: str | None = None,
) -> str:
    """The page's HTML.

    Args:
      audit: What to show.
      dataset: The audited data, for its name, counts and notes.
      fix_words: The `shortcut fix` command for this data and model, to which the reader's
        choices are added. If it is empty, the page offers no command.
      settings: The flags that the audit used.
      sections: More sections about the model, made of text, tables, pictures and sheets.
      verdict: The opening sentences. Default: the audit's own verdict.
      table_note: What to say about findings.csv, if one is written.
    """
    here = Path(__file__).parent
    script = (here / "page.js").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "data_url": image_url,
        "absolute": os.path.abspath,
        "file_name": os.path.basename,
        "as_text": as_text,
    }
    template = environment.from_string((here / "page.html.jinja").read_text(encoding="utf-8"))
    held_out, choices = audit.held_out, _choices(audit) if fix_words else []
    slices = (
        [slice_sheet(s, held_out, dataset.classes) for s in held_out.slices] if held_out else []
    )
    found = _found(audit, can_mark=bool(choices) and audit.data.pool.names is not None)
    page = template.render(
        audit=audit,
        verdict=verdict or audit.verdict,
        sections=sections,
        table_note=table_note,
        dataset=dataset,
        cues=CUES,
        found=found,
        first=[next(s for s in found if s.finding is finding) for finding in audit.main_findings],
        slices=slices,
        mislabelled=mislabelled_sheet(audit.data.cluster, dataset.classes),
        masks=masks_sheet(audit.data),
        choices=choices,
        fix_start=shlex.join(fix_words),
        settings=shlex.join(settings),
        skipped=dataset.skipped[:_SKIPPED_LISTED],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace").decode()  # File names need not be valid Unicode.
