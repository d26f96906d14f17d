"""Writes what travels with each model that `fix` gives: its card, and any decision threshold."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from shortcut_core.encoders.backbone_names import BACKBONES
from shortcut_core.methods.trial import Trial
from shortcut_core.runs import model_card
from shortcut_tools.fixing.recall import promise_sentence, threshold_of
from shortcut_tools.fixing.report import Shown
from shortcut_tools.fixing.settings import FixSettings


@dataclasses.dataclass(frozen=True)
class _Card:
    verdict: str
    warnings: list[str]
    facts: Mapping[str, Any]


def _base_model(backbone: str | None) -> dict[str, str]:
    known = BACKBONES.get((backbone or "").lower())
    return {"base_model": known.repository.partition("@")[0]} if known else {}


def _cards(shown: Shown, settings: FixSettings, is_on_backbone: bool) -> dict[str, _Card]:
    outcome, verdict = shown.outcome, shown.verdict
    plan, warnings = outcome.diagnosis.plan, [verdict.text] if verdict.is_warning else []
    repair = {
        "repair": outcome.choice.method,
        "aimed_at": list(dict.fromkeys(target.suspect.noun for target in plan.targets)),
    }

    def scores(name: str) -> dict[str, Any]:
        keys, metrics = ("accuracy", "accuracy_interval", "class_recall"), outcome.models[name]
        return {"scored_on": settings.evaluate_on, **{key: metrics[key] for key in keys}}

    base = _base_model(settings.backbone) if is_on_backbone else {}
    cards = {"fixed": _Card(verdict.text, warnings, base | repair | scores("fixed"))}
    if outcome.did_harm:
        cards["baseline"] = _Card(verdict.text, warnings, base | scores("baseline"))
    if outcome.alternative and plan.lead:
        warning = f"This model was trained to ignore {plan.lead.noun}, which may be the class."
        facts = {"repair": outcome.alternative.method}
        cards["alternative"] = _Card(verdict.text, [warning], facts)
    if shown.small:
        text = shown.small.text(settings.evaluate_on)
        cards["small"] = _Card(
            f"{verdict.text} {text}",
            [*warnings, text] if shown.small.is_far_behind else warnings,
            _base_model(settings.deploy) | repair | scores("small"),
        )
    return cards


def write_cards(trial: Trial, shown: Shown, settings: FixSettings) -> None:
    """Adds the files to the exported models' folders."""
    dataset, workspace = trial.dataset, trial.workspace
    common = {
        "status": shown.verdict.status,
        "classes": list(dataset.classes),
        "training_images": len(dataset.splits["train"]),
    }
    for name, card in _cards(shown, settings, trial.network.encoder is not None).items():
        folder, facts, warnings = (
            workspace.folder / "models" / name,
            common | dict(card.facts),
            card.warnings,
        )
        if record := shown.thresholds.get(name):
            facts |= {"threshold": dataclasses.asdict(threshold_of(record)), "recall": record}
            if not record["promised"]:
                warnings = [*warnings, promise_sentence(name, record)]
            if workspace.devices.is_chief:
                threshold_of(record).save(folder)
        with workspace.writing(folder / model_card.NAME) as scratch:
            model_card.write_card(scratch, card.verdict, " ".join(warnings) or None, facts)
