"""The plumbing of both command lines: flags, verbs and errors."""

import io
import json
import os
import sys
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from absl import flags

from shortcut_core import presets
from shortcut_core.errors import UserError
from shortcut_core.progress import printable, say
from shortcut_core.runs.results import Result
from shortcut_core.settings import Settings

VERB_FLAGS = {
    "model": "For predict: RUN/models/NAME. For audit: a .keras file, or such a folder.",
    "over": "For sweep: the flag to vary.",
    "values": "For sweep: its values, separated by commas.",
}


@dataclass(frozen=True)
class Verb:
    """`action` takes the verb's own flags (`needs`) in order, and settings as keywords."""

    usage: str
    action: Callable[..., Result | None]
    needs: tuple[str, ...] = ()
    takes_paths: bool = False


def main(
    kind: type[Settings], summary: str, own_verbs: Mapping[str, Verb], words: list[str] | None
) -> None:
    """Runs a command line. A user's mistake ends it with a short message and status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Labels may not fit the encoding.
    verbs = {**own_verbs, **_shared_verbs(kind)}
    try:
        _dispatch(kind, summary, verbs, sys.argv[1:] if words is None else words)
    except UserError as error:
        say(f"{kind.command}: {error}")
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        say(f"{kind.command}: {error}. Put that right and run the same command again to resume.")
        sys.exit(1)
    except KeyboardInterrupt:
        say(f"{kind.command}: stopped. Run the same command again to resume.")
        sys.exit(130)


def _dispatch(
    kind: type[Settings], summary: str, verbs: Mapping[str, Verb], words: list[str]
) -> None:
    registry = presets.define_flags(kind)
    for name, description in VERB_FLAGS.items():
        flags.DEFINE_string(name, "", description, flag_values=registry, module_name=sys.argv[0])
    if {"-h", "--help", "--helpfull"} & set(words):
        print(_help(kind, summary, verbs, registry))
        return
    chosen, others = presets.parse_flags(registry, words)
    name, *paths = others or ["train"]
    if name not in verbs:
        raise UserError(f"There is no verb {name!r}. Choose from {', '.join(verbs)}.")
    verb = verbs[name]
    usage = f"Usage: {kind.command} {name} {verb.usage}"
    own = {flag: chosen.pop(flag) for flag in VERB_FLAGS if flag in chosen}
    if missing := [flag for flag in verb.needs if not own.get(flag)]:
        raise UserError(f"{name} needs --{missing[0]}. {usage}")
    if stray := [f"--{flag}" for flag in own if flag not in verb.needs]:
        raise UserError(f"{name} does not take {stray[0]}. {usage}")
    if bool(paths) != verb.takes_paths:
        problem = f"does not take {paths[0]!r}" if paths else "needs at least one image"
        raise UserError(f"{name} {problem}. {usage}")
    result = verb.action(*(own[flag] for flag in verb.needs), *paths, **chosen)
    if result is not None:
        print(printable(result.summary))
        if (report := result.folder / "report.html").exists():
            say(f"Report: {report}")


def _help(
    kind: type[Settings], summary: str, verbs: Mapping[str, Verb], registry: flags.FlagValues
) -> str:
    lines = [summary, "", "Usage (train is the default verb):"]
    lines += [f"  {kind.command} {name} {verb.usage}" for name, verb in verbs.items()]
    lines += ["", "Flags (the preset overrides the defaults shown, and a flag overrides both):"]
    for name in registry:
        lines.append(f"  --{name}={registry[name].default}")
        lines.append(textwrap.indent(textwrap.fill(registry[name].help or "", 90), " " * 6))
    return "\n".join(lines)


def _shared_verbs(kind: type[Settings]) -> dict[str, Verb]:
    def inspect(**chosen: Any) -> None:
        from shortcut_core.data.loading import load_dataset

        print(json.dumps(load_dataset(presets.resolve(kind, chosen)).describe(), indent=1))

    def predict(model: str, *paths: str, **chosen: Any) -> None:
        from shortcut_core.runs.prediction import write_predictions

        write_predictions(model, paths, presets.resolve(kind, chosen), sys.stdout)

    return {
        "inspect": Verb("--dataset=DATA", inspect),
        "predict": Verb("--model=RUN/models/NAME IMAGE...", predict, ("model",), takes_paths=True),
    }
