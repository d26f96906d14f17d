"""What to do next: the images to collect, the question to answer, and the command for each."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortcut_core.audit.sentences import count_to_collect
from shortcut_core.config.presets import as_flag
from shortcut_core.methods.fix.suspects import CLUSTER, Suspect
from shortcut_core.report.page import Command
from shortcut_tools.fixing.outcome import Outcome

_FEWEST_COLLECTED = 20


@dataclass(frozen=True)
class Rerun:
    """Makes the commands that repeat a run with a change.

    Attributes:
      data: The path that the user gave, or a word for it.
      chosen: The other settings that the user gave.
    """

    data: str
    chosen: Mapping[str, Any]

    def command(self, **changes: Any) -> str:
        """The command leaves out --out, since a run folder refuses other settings."""
        flags = {k: v for k, v in {**self.chosen, **changes}.items() if k not in ("out", "dataset")}
        data = f"--dataset={self.data}" if self.data.startswith("-") else self.data
        return shlex.join(
            ["shortcut", "fix", data, *(f"--{k}={as_flag(v)}" for k, v in flags.items())]
        )


def images_to_collect(outcome: Outcome) -> str:
    """Completes "collect ...": the least accurate rare group, or else the smallest."""
    lead, real = outcome.diagnosis.plan.lead, outcome.real
    if lead is None or not lead.conditions.is_rare.any():
        return f"about {_FEWEST_COLLECTED} images of each class of the kind that goes wrong"
    conditions = lead.conditions

    def need(group: tuple[int, int]) -> tuple[float, int]:
        is_known = real is not None and real.groups.sizes.shape == conditions.sizes.shape
        accuracy = real.in_group(*group).after["accuracy"] if real and is_known else None
        return accuracy or 0.0, conditions.sizes[group]

    label, code = min(map(tuple, np.argwhere(conditions.is_rare)), key=need)
    usual_share = float(conditions.shares[label, ~conditions.is_rare[label]].sum())
    count = _FEWEST_COLLECTED
    if conditions.sizes[label, code] and outcome.status != "undecided":
        count = count_to_collect(int(conditions.sizes[label].sum()), usual_share)
    return f"about {count:,} {lead.pool.classes[label]!r} images that {lead.describe(code)}"


def question_about(suspect: Suspect) -> str:
    """The answer "yes" means that there is no shortcut."""
    if suspect.name == CLUSTER:
        return "Do the kinds differ only in class, and not also in camera, site or material?"
    return f"Is {suspect.noun} part of what defines the classes?"


def answers_to_question(outcome: Outcome, rerun: Rerun, allowed: Sequence[str]) -> list[Command]:
    """The command for each answer to `question_about` the plan's lead."""
    plan = outcome.diagnosis.plan
    assert plan.lead is not None
    kept = dict.fromkeys([*allowed, *(one.flag_value for one in (plan.lead, *plan.undecided))])
    answers = [
        Command(
            "If yes, models/fixed is the model to use. This command would not ask again:",
            rerun.command(allow=list(kept)),
        )
    ]
    if outcome.alternative:
        answers.append(
            Command(
                "If no, try models/alternative, which was trained to ignore the cue. This command "
                "tests it:",
                rerun.command(remove=[plan.lead.flag_value]),
            )
        )
    else:
        answers += collecting(outcome, rerun, "If no, collect")
    return answers


def collecting(outcome: Outcome, rerun: Rerun, opening: str) -> list[Command]:
    """The commands that put new images to use."""
    commands = [
        Command(
            f"{opening} {images_to_collect(outcome)}, and give them in class folders:",
            rerun.command(examples="FOLDER"),
        )
    ]
    case = outcome.diagnosis.alternative
    if case and case.trial.network.encoder and not case.trial.guidance.unlabeled:
        commands.append(
            Command(
                "Or give a few hundred unlabelled images from where the model will be used, and "
                "label the ones that the report asks for:",
                rerun.command(unlabeled="FOLDER"),
            )
        )
    return commands


def ways_to_improve(outcome: Outcome, rerun: Rerun) -> list[Command]:
    """For a repair that fell short, or was not proved."""
    commands, case = collecting(outcome, rerun, "Collect"), outcome.diagnosis.alternative
    encoder = case and case.trial.network.encoder
    if encoder and outcome.diagnosis.names_describe and not encoder.backbone.has_text:
        when = "The class names describe these images, and SigLIP can use that:"
        commands.append(Command(when, rerun.command(backbone="siglip")))
    return commands
