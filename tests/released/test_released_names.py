"""The flags, functions and keywords that have been released. They may only be added to.

`names.json` was written from commits 9c4b776 and cc45206. test_released_runs.py checks the keys of
results.json.
"""

import dataclasses
import inspect
import json
import pkgutil
from pathlib import Path

import pytest

from diffdiv_tf import DiffDivSettings
from diffdiv_tf.cli import main as diffdiv_main
from divine_tf import DivineSettings
from divine_tf.cli import main as divine_main
from shortcut_tools.cli import main as shortcut_main

RELEASED = json.loads(Path(__file__).with_name("names.json").read_text())
MAIN = {"divine": divine_main, "diffdiv": diffdiv_main, "shortcut": shortcut_main}
SETTINGS = {"divine": DivineSettings, "diffdiv": DiffDivSettings}


@pytest.mark.parametrize("command", MAIN)
def test_every_released_flag_and_verb_is_offered(command, capsys):
    for verb in RELEASED["verbs"][command]:
        MAIN[command]([verb, "--help"])
    offered = capsys.readouterr().out
    assert [name for name in RELEASED["flags"][command] if f"--{name}=" not in offered] == []


@pytest.mark.parametrize("command", SETTINGS)
def test_each_released_default_is_accepted_and_means_the_default(command):
    kind, defaults = SETTINGS[command], RELEASED["defaults"][command]
    assert kind(**defaults) == kind()
    identity = kind().identity()
    assert {name: identity[name] for name in defaults if name in identity}.items() <= (
        defaults.items()
    )
    assert dataclasses.replace(kind(), seed=3).seed == 3


@pytest.mark.parametrize("name", RELEASED["parameters"])
def test_a_released_call_still_binds(name):
    now = inspect.signature(pkgutil.resolve_name(name)).parameters
    before = RELEASED["parameters"][name]
    assert {key: now[key].kind.name for key in before} == before
    positional = [key for key, kind in before.items() if kind == "POSITIONAL_OR_KEYWORD"]
    assert list(now)[: len(positional)] == positional
    assert all(now[key].default is not inspect.Parameter.empty for key in set(now) - set(before))


@pytest.mark.parametrize("name", RELEASED["attributes"])
def test_a_released_name_can_be_imported(name):
    assert pkgutil.resolve_name(name) is not None
