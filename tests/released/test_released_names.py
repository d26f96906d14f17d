"""The flags, functions and keywords of the release of format version 1. They may only be added to.

`names.json` was written from commit 9c4b776.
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

RELEASED = json.loads(Path(__file__).with_name("names.json").read_text())
COMMANDS = {"divine": (divine_main, DivineSettings), "diffdiv": (diffdiv_main, DiffDivSettings)}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_released_flag_and_verb_is_offered(command, capsys):
    COMMANDS[command][0](["--help"])
    offered = capsys.readouterr().out
    assert [name for name in RELEASED["flags"][command] if f"--{name}=" not in offered] == []
    assert [
        verb for verb in RELEASED["verbs"][command] if f"{command} {verb} " not in offered
    ] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_each_released_default_is_accepted_and_means_the_default(command):
    kind, defaults = COMMANDS[command][1], RELEASED["defaults"][command]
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
