"""An audit's findings as blocks of the shared report, for pages that compare two models."""

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from shortcut_core.cues.finding import Finding
from shortcut_core.report.page import Picture, Table
from shortcut_core.rows import slices
from shortcut_tools.audit.model import ModelAudit
from shortcut_tools.audit.sheets import SIDE, Card, Sheet

_ROW = 4
_GAP = 6


def _strip(cards: Sequence[Card]) -> str:
    height = max(len(card.image) for card in cards)
    strip = np.full((height, len(cards) * (SIDE + _GAP), 3), 255, np.uint8)
    for index, card in enumerate(cards):
        left = index * (SIDE + _GAP)
        strip[: len(card.image), left : left + card.image.shape[1]] = card.image
    png = io.BytesIO()
    Image.fromarray(strip).save(png, "PNG")
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def sheet_pictures(sheet: Sheet) -> list[Picture]:
    """One picture for each row of a sheet, with its cards' captions from left to right."""
    rows = [sheet.cards[part] for part in slices(len(sheet.cards), sheet.columns or _ROW)]
    return [
        Picture(f"{sheet.title}. {'; '.join(card.caption for card in row)}.", _strip(row))
        for row in rows
    ]


def strongest(audit: ModelAudit, cue: str) -> Finding | None:
    """A model's strongest tested finding for one cue. None if the cue was not swapped."""
    findings = [test.finding for test in audit.tests if test.finding.cue == cue]
    return max(findings, key=lambda finding: finding.strength, default=None)


def _cell(finding: Finding | None) -> str:
    if finding is None:
        return "not checked"
    low, high = finding.interval
    return f"{finding.status.replace('_', ' ')}: {finding.strength:.2f} ({low:.2f} to {high:.2f})"


def comparison_table(audits: Mapping[str, ModelAudit]) -> Table:
    """One row for each cue that any of the named models was tested on, and a column for each."""
    cues = dict.fromkeys(test.finding.cue for audit in audits.values() for test in audit.tests)
    return Table(
        "The share of answers that follow each cue, beyond a control, with its 95% interval",
        ["cue", *audits],
        [[cue, *(_cell(strongest(audit, cue)) for audit in audits.values())] for cue in cues],
    )
