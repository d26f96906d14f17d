"""The benchmark's tasks, by name. A new task is one function and one line here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from shortcut_core.methods.method import lazy
from shortcut_tools.benchmark.artefacts import ARTEFACTS
from shortcut_tools.benchmark.problem import Problem

_PACS = "PACS's photo/ and cartoon/ folders"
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
      is_standard: Whether it runs when no task is named.
    """

    name: str
    summary: str
    needs: str
    draw: Callable[[Path, int, int], Problem]
    settings: Mapping[str, Any] = field(default_factory=dict)
    is_standard: bool = True


def _drawn_by(function: str, *arguments: Any) -> Callable[[Path, int, int], Problem]:
    return partial(lazy(f"shortcut_tools.benchmark.{function}"), *arguments)


def _public_tasks() -> list[Task]:
    bar = "Six actions, each in its usual place in training and elsewhere in testing"
    tasks = [
        Task(
            f"bar_{backbone.partition('_')[0]}",
            f"{bar}, with {backbone}.",
            "BAR",
            _drawn_by("public_sets:bar"),
            {"backbone": backbone, "image_size": 224},
        )
        for backbone in ("resnet18", "dinov2_small")
    ]
    tasks += [
        Task(
            f"colored_mnist_{percent}",
            f"6,000 digits, all but {percent}% in their class's colour.",
            "MNIST",
            _drawn_by("public_sets:colored_mnist", percent / 100),
            _DIGITS,
        )
        for percent in (1, 5)
    ]
    faces = "Gender, where 95% of the men are over 44 and 95% of the women under 30."
    small = {"backbone": "resnet18", "image_size": 64}
    return [
        *tasks,
        Task("utkface", faces, "UTKFace", _drawn_by("public_sets:utkface", 0.95), small),
    ]


def _animal_tasks() -> list[Task]:
    tasks = []
    for percent in (95, 100):
        summary = (
            f"Animals, with cartoons for {percent}% of one class and photographs for the other."
        )
        draw = _drawn_by("animals:styled", percent / 100)
        tasks.append(Task(f"pacs_{percent}", summary, _PACS, draw, _PHOTOS))
        for name in ARTEFACTS:
            summary = f"Photographs, with the artefact '{name}' in {percent}% of one class."
            draw = _drawn_by("animals:planted", [name], percent / 100)
            tasks.append(Task(f"{name}_{percent}", summary, _PACS, draw, _PHOTOS))
    others = {
        "two_cues": (
            "Photographs, with a stamp and a tint, each in 95% of one class.",
            _drawn_by("animals:planted", ["stamp", "tint"], 0.95),
        ),
        "no_shortcut": ("Photographs with nothing planted.", _drawn_by("animals:plain", 0.0)),
        "noisy_labels": (
            "The same, with 20% of the training and validation labels wrong.",
            _drawn_by("animals:plain", 0.2),
        ),
    }
    return tasks + [Task(name, text, _PACS, draw, _PHOTOS) for name, (text, draw) in others.items()]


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
        Task(name, summary, needs, _drawn_by(f"public_sets:{function}"), settings, False)
        for name, (summary, needs, function, settings) in tasks.items()
    ]


def _cue_tasks() -> list[Task]:
    from shortcut_core.cues.registry import CUES  # --help need not wait for SciPy.

    return [
        Task(
            f"{name}_{percent}",
            f"Photographs, with {cue.noun} in {percent}% of one class.",
            _PACS,
            _drawn_by("animals:planted", (name,), percent / 100),
            _PHOTOS,
        )
        for name, cue in CUES.items()
        for percent in (95, 100)
        if cue.plant
    ]


def all_tasks() -> dict[str, Task]:
    """By name, with two for each registered cue that can plant itself."""
    tasks = (*_public_tasks(), *_animal_tasks(), *_cue_tasks(), *_optional_tasks())
    return {task.name: task for task in tasks}
