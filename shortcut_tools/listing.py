"""What `shortcut list` prints: a line for each name, with what it is and what it needs."""

from collections.abc import Callable, Mapping

from shortcut_core.encoders.backbone_names import BACKBONES
from shortcut_core.methods.method import NEEDS
from shortcut_tools.benchmarking.tasks import all_tasks
from shortcut_tools.registry import all_methods


def _cues() -> dict[str, str]:
    from shortcut_core.cues.registry import CUES  # Imported late, as it loads SciPy.
    from shortcut_core.leaks.registry import LEAKS

    leaks = {name: f"{leak.summary}. Needs only the images." for name, leak in LEAKS.items()}
    cues = {name: f"{cue.summary}. Needs {cue.needs}." for name, cue in CUES.items()}
    return cues | {name: line for name, line in leaks.items() if name not in cues}


def _methods() -> dict[str, str]:
    lines = {}
    for name, method in all_methods().items():
        needs = " and ".join(NEEDS[need] for need in method.needs) or "only the labels"
        lines[name] = f"{method.summary} Needs {needs}."
    return lines


def _backbones() -> dict[str, str]:
    named = {name: f"{one.summary} Needs the hub extra." for name, one in BACKBONES.items()}
    return named | {
        "none": "A small network trained from scratch. The default for images up to 64 px."
    }


def _tasks() -> dict[str, str]:
    return {name: f"{task.summary} Needs {task.needs}." for name, task in all_tasks().items()}


LISTS: Mapping[str, Callable[[], Mapping[str, str]]] = {
    "cues": _cues,
    "methods": _methods,
    "backbones": _backbones,
    "tasks": _tasks,
}
