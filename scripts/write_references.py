"""Writes flags.md and api.md in docs/reference from the settings and the docstrings.

usage: python scripts/write_references.py
"""

import dataclasses
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import diffdiv_tf.cli
import divine_tf.cli
import shortcut_core
import shortcut_tools.cli
from shortcut_core.config.presets import as_flag
from shortcut_core.cues.cue import Cue
from shortcut_core.methods.method import Method
from shortcut_core.methods.repair import Candidate, Repair
from shortcut_core.runs.cli import VERB_FLAGS, Verb

DOCS = Path(__file__).parents[1] / "docs" / "reference"
NOTE = "`python scripts/write_references.py` writes this page from the code."


def _owner(kind: type, name: str) -> type:
    """The configuration that first declares a setting."""
    return next(c for c in reversed(kind.__mro__) if name in vars(c).get("__annotations__", {}))


def _entry(field: dataclasses.Field[Any]) -> str:
    default = as_flag(field.metadata["unset"] if field.default is None else field.default)
    choices = ", ".join(f"`{choice}`" for choice in field.metadata["choices"])
    text = field.metadata["description"] + (f" One of: {choices}." if choices else "")
    return f"- `--{field.name}{f'={default}' if default else ''}`: {text}"


def _verbs_section(verbs: dict[str, Verb]) -> list[str]:
    """A verb that several commands share is listed once."""
    titles: dict[tuple[str, str], list[str]] = defaultdict(list)
    for title, verb in verbs.items():
        titles[verb.usage, verb.summary].append(title)
    lines = []
    for (usage, summary), (first, *others) in titles.items():
        also = f" Also {', '.join(f'`{title}`' for title in others)}." if others else ""
        lines.append(f"- `{first} {usage}`: {summary}{also}")
    return [*lines, "", *(f"- `--{name}`: {text}" for name, text in VERB_FLAGS.items())]


def flags_page() -> str:
    """Each verb, then each configuration's flags under the verbs that take any of them."""
    commands = (shortcut_tools.cli.command(), divine_tf.cli.COMMAND, diffdiv_tf.cli.COMMAND)
    verbs: dict[str, Verb] = {f"{c.name} {n}": v for c in commands for n, v in c.verbs.items()}
    entries: dict[type, dict[str, str]] = defaultdict(dict)
    takers: dict[type, list[str]] = defaultdict(list)
    for title, verb in verbs.items():
        command, name = title.split()
        for kind in verb.kinds:
            for field in dataclasses.fields(kind):
                if field.name in kind.unused:
                    continue
                owner = _owner(kind, field.name)
                entries[owner].setdefault(field.name, _entry(field))
                takers[owner].append(name if command == "shortcut" else command)
    lines = ["# Flags", "", f"{NOTE} A preset overrides the defaults shown."]
    lines.append("Some verbs take only part of a section; `--help` lists the flags of each verb.")
    lines += ["", *_verbs_section(verbs)]
    for owner, own in entries.items():
        names = ", ".join(f"`{name}`" for name in dict.fromkeys(takers[owner]))
        summary = inspect.cleandoc(owner.__doc__ or "").splitlines()[0]
        lines += ["", f"## {owner.__name__}", "", f"{summary} Used by {names}.", "", *own.values()]
    return "\n".join(lines) + "\n"


def _markdown(docstring: str, members: list[str]) -> str:
    """Turns a docstring's sections into lists, and its example into a block of code."""
    text, _, example = docstring.partition("\nExample:\n")
    text = re.sub(r"\n {4,}", " ", text)
    text = re.sub(r"\nRaises:\n.*", "", text, flags=re.DOTALL)
    text = re.sub(r"\n  \*\*settings: Any (other )?flag.*", "", text)
    text = re.sub(r"^  ([\w.*]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^(Args|Attributes):\n?", "", text, flags=re.MULTILINE).strip()
    if members:
        ends_in_list = text.splitlines()[-1].startswith("- ")
        text = "\n".join([text, *([] if ends_in_list else [""]), *members])
    return f"{text}\n\n```python\n{textwrap.dedent(example)}\n```" if example else text


def _members(kind: type) -> list[str]:
    """A list item for each public property and method that a class of results defines."""
    lines = []
    for name, member in vars(kind).items():
        is_property = isinstance(member, property | cached_property)
        if not name.startswith("_") and (is_property or inspect.isfunction(member)):
            title = name if is_property else _call(member).replace("self, ", "")
            lines.append(f"- `{title}`: {' '.join((member.__doc__ or '').split())}")
    return lines


def _call(function: Callable[..., Any]) -> str:
    """The function's name and parameters, without their types."""
    parameters = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return f"{function.__name__}{inspect.Signature(bare)}"


def api_page() -> str:
    """Every public name of the four packages, and the classes that extensions are made of."""
    packages = (shortcut_tools, divine_tf, diffdiv_tf, shortcut_core)
    offered = {f"{p.__name__}.{name}": getattr(p, name) for p in packages for name in p.__all__}
    offered |= {f"{c.__module__}.{c.__name__}": c for c in (Cue, Method, Repair, Candidate)}
    lines = ["# Python API", "", NOTE]
    lines.append("[Use it from Python](../guides/python.md) is the guide to these functions.")
    lines.append("`**settings` are the verb's [flags](flags.md). Mistakes raise `UserError`.")
    for name, value in offered.items():
        lines += ["", f"## {name}", ""]
        if inspect.isfunction(value):
            lines += [f"`{_call(value)}`", ""]
        is_result = inspect.isclass(value) and issubclass(value, shortcut_core.Result)
        lines.append(_markdown(inspect.getdoc(value) or "", _members(value) if is_result else []))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    (DOCS / "flags.md").write_text(flags_page(), encoding="utf-8")
    (DOCS / "api.md").write_text(api_page(), encoding="utf-8")
