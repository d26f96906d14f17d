"""The benchmark's tasks, by name. A new task is one function and one line here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from shortcut_core.methods.method import lazy
from shortcut_tools.benchmarking import expert_sources
from shortcut_tools.benchmarking.artefacts import ARTEFACTS
from shortcut_tools.benchmarking.problem import Problem
from shortcut_tools.benchmarking.sources import (
    PACS,
    Pairing,
    faces_by_age,
    faces_by_gender,
    office,
    pacs,
)
from shortcut_tools.settings import ToolSettings

KINDS = {
    "expert": "Expert tasks",
    "real": "Real shortcuts, not used in development",
    "development": "Real shortcuts, used in development",
    "unnamed": "Real shortcuts, with the classes called a and b",
    "planted": "Planted shortcuts",
    "control": "Nothing to repair, or names that mislead",
    "other": "Other tasks",
}
"""Tasks of one kind have a mean of their own."""
_DEFAULT = {"backbone": ToolSettings.photo_backbone, "image_size": 224}
_PHOTOS = {"backbone": "resnet18", "image_size": 112}
_DIGITS = {"backbone": "none", "image_size": 28, "epochs": 2, "min_steps": 0}


@dataclass(frozen=True)
class Task:
    """One kind of shortcut in one dataset.

    Attributes:
      name: What --tasks calls it.
      summary: What it is, in a sentence.
      needs: The data that it looks for under --data_dir.
      draw: Takes that folder, the image size and a seed.
      settings: Its network and size, which every method gets. The user's flags override them.
      kind: A key of KINDS.
      is_standard: Whether it runs when no task is named.
      is_kept: Whether it was held out while `fix` was developed.
    """

    name: str
    summary: str
    needs: str
    draw: Callable[[Path, int, int], Problem]
    settings: Mapping[str, Any] = field(default_factory=dict)
    kind: str = "other"
    is_standard: bool = True
    is_kept: bool = False


def _drawn_by(function: str, *arguments: Any) -> Callable[[Path, int, int], Problem]:
    return partial(lazy(f"shortcut_tools.benchmarking.{function}"), *arguments)


_EXPERT_DATA = {
    "solar": expert_sources.SOLAR,
    "leaves": expert_sources.BLIGHT,
    "blood": expert_sources.BLOOD_CELLS,
}


def _expert_task(
    name: str, data: expert_sources.ExpertData, percent: int, turn: int, is_kept: bool
) -> Task:
    usual = [
        f"'{own}' is {data.conditions[(label + turn) % len(data.conditions)]}"
        for label, own in enumerate(data.classes)
    ]
    summary = f"{data.attribute}: {percent}% of {', and of '.join(usual)}."
    draw = _drawn_by("experts:expert", data, percent / 100, turn)
    return Task(f"{name}_{percent}", summary, data.needs, draw, _DEFAULT, "expert", is_kept=is_kept)


def _expert_tasks() -> list[Task]:
    """Each pairing of classes and conditions is used in development in one direction only."""
    tasks = [
        _expert_task(name + suffix, data, percent, turn, is_kept=bool(turn))
        for name, data in _EXPERT_DATA.items()
        for turn, suffix in enumerate(("", "_reversed"))
        for percent in (90, 95, 100)
    ]
    return [
        *tasks,
        _expert_task("three_classes", expert_sources.THREE_LEAVES, 95, 0, is_kept=True),
        _expert_task("three_conditions", expert_sources.THREE_SOURCES, 90, 0, is_kept=False),
    ]


def _expert_controls() -> list[Task]:
    forms = {
        "unbiased": ("Each class has each {} equally often.", "experts:expert", (None, 0)),
        "one_condition": ("All images have one {}.", "experts:one_condition", ()),
    }
    return [
        Task(
            f"{name}_{form}",
            summary.format(data.attribute),
            data.needs,
            _drawn_by(function, data, *arguments),
            _DEFAULT,
            "control",
        )
        for name, data in _EXPERT_DATA.items()
        for form, (summary, function, arguments) in forms.items()
    ]


_DEVELOPMENT = {
    "pacs": pacs("dog or giraffe", "elephant or horse"),
    "office": office("keyboard or mouse", "calculator or headphones"),
    "utkface": faces_by_gender(("male", "female"), ("old", "young")),
}
_KEPT = {
    "pacs_dog_elephant": pacs("dog", "elephant"),
    "pacs_giraffe_horse": pacs("giraffe", "horse"),
    "office_screens": office("laptop computer", "monitor"),
    "office_mixed": office("projector or backpack", "bike or mug"),
    "utkface_gender": faces_by_gender(("man", "woman"), ("young", "old")),
    "utkface_age": faces_by_age(("young person", "old person")),
}


def _paired_task(
    name: str, pairing: Pairing, percent: int, kind: str, names: tuple[str, str] | None = None
) -> Task:
    (first, second), (own, other) = pairing.classes, pairing.kinds
    summary = f"{pairing.attribute}: {percent}% of '{first}' is {own}, and of '{second}' {other}."
    if names:
        summary += f" They are called '{names[0]}' and '{names[1]}'."
    draw = _drawn_by("pairings:paired", pairing, percent / 100, names)
    return Task(name, summary, pairing.needs, draw, _DEFAULT, kind, is_kept=kind == "real")


def _real_tasks() -> list[Task]:
    tasks = [
        _paired_task(f"{name}_{percent}".replace("utkface_95", "utkface"), pairing, percent, kind)
        for kind, pairings in (("real", _KEPT), ("development", _DEVELOPMENT))
        for name, pairing in pairings.items()
        for percent in (95, 100)
    ]
    encoders = {
        "bar": _DEFAULT["backbone"],
        "bar_resnet18": "resnet18",
        "bar_dinov2": "dinov2_small",
    }
    for name, backbone in encoders.items():
        summary = f"Six actions, in their usual places in training only, with {backbone}."
        settings = _DEFAULT | {"backbone": backbone}
        tasks.append(
            Task(name, summary, "BAR", _drawn_by("public_sets:bar"), settings, "development")
        )
    summary = "BAR on half of its test images, with unlabelled images from the other half."
    draw = _drawn_by("public_sets:bar_with_unlabeled")
    tasks.append(Task("bar_half", summary, "BAR", draw, _DEFAULT, "development", is_standard=False))
    return tasks + [
        _paired_task(f"{name}_unnamed", pairing, 95, "unnamed", ("a", "b"))
        for name, pairing in _KEPT.items()
    ]


def _planted_task(name: str, summary: str, artefacts: Sequence[str], percent: int) -> Task:
    draw = _drawn_by("animals:planted", artefacts, percent / 100)
    return Task(
        name,
        f"Photographs, with {summary} in {percent}% of one class.",
        PACS,
        draw,
        _PHOTOS,
        "planted",
    )


def _planted_tasks() -> list[Task]:
    """With two for each registered cue that can plant itself."""
    from shortcut_core.cues.registry import CUES  # --help need not wait for SciPy.

    nouns = {name: f"the artefact '{name}'" for name in ARTEFACTS}
    nouns |= {name: cue.noun for name, cue in CUES.items() if cue.plant}
    digits = [
        Task(
            f"colored_mnist_{percent}",
            f"6,000 digits, all but {percent}% in their class's colour.",
            "MNIST",
            _drawn_by("public_sets:colored_mnist", percent / 100),
            _DIGITS,
            "planted",
        )
        for percent in (1, 5)
    ]
    photographs = [
        _planted_task(f"{name}_{percent}", noun, [name], percent)
        for percent in (95, 100)
        for name, noun in nouns.items()
    ]
    return [
        *digits,
        *photographs,
        _planted_task("two_cues", "a stamp and a tint, each", ["stamp", "tint"], 95),
    ]


def _control_tasks() -> list[Task]:
    tasks = [
        Task(name + suffix, summary, PACS, _drawn_by("animals:plain", noise), settings, "control")
        for suffix, settings in (("", _PHOTOS), ("_224", _DEFAULT))
        for name, summary, noise in (
            ("no_shortcut", "Photographs with nothing planted.", 0.0),
            ("noisy_labels", "The same, with 20% of the labels outside the test split wrong.", 0.2),
        )
    ]
    animals = pacs("horse", "dog")
    styles = _drawn_by("pairings:kind_as_class", animals, ("cartoon", "photograph"))
    return [
        *tasks,
        *_expert_controls(),
        _paired_task("misleading_names", animals, 95, "control", ("dog", "horse")),
        Task("style_is_class", "Cartoons against photographs.", PACS, styles, _DEFAULT, "control"),
        Task(
            "color_is_class",
            "Drawn apples, red against green.",
            "no files",
            _drawn_by("apples:apples"),
            _DEFAULT,
            "control",
            is_standard=False,
        ),
    ]


def _optional_tasks() -> list[Task]:
    large = {"backbone": "resnet50", "image_size": 224}
    tasks = {
        "waterbirds": ("Birds pasted on land or water.", "Waterbirds", "waterbirds", large),
        "celeba": ("Blond hair, which few of the men have.", "CelebA", "celeba", large),
        "colored_digits": (
            "The demo's digits, 99% in their class's colour.",
            "the demo extra, and no files",
            "demo_digits",
            _DIGITS,
        ),
    }
    return [
        Task(
            name, summary, needs, _drawn_by(f"public_sets:{function}"), settings, is_standard=False
        )
        for name, (summary, needs, function, settings) in tasks.items()
    ]


def all_tasks() -> dict[str, Task]:
    """By name."""
    kinds = (_expert_tasks, _real_tasks, _planted_tasks, _control_tasks, _optional_tasks)
    return {task.name: task for kind in kinds for task in kind()}
