"""The plumbing of every command line: flags, verbs and errors."""

import dataclasses
import io
import json
import os
import sys
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from absl import flags

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import printable, say
from shortcut_core.config import presets
from shortcut_core.config.fields import Config
from shortcut_core.config.settings import Settings
from shortcut_core.runs.prediction import PredictConfig, predict_files, write_predictions
from shortcut_core.runs.results import Result

VERB_FLAGS = {
    "model": "A model: RUN/models/NAME, or a file. See docs/models.md.",
    "over": "For sweep: the flag to vary.",
    "values": "For sweep: its values, separated by commas.",
}
_HELP = {"-h", "--help", "--helpfull"}


@dataclass(frozen=True)
class Verb:
    """One thing that a command does.

    Attributes:
      usage: What follows its name, for --help.
      summary: What it does, in a line.
      action: Takes any words that follow the verb, and every given flag as a keyword.
      kinds: The configurations whose fields are its flags. It refuses all others.
      needs: The flags of VERB_FLAGS that it must have.
      allows: Those that it may have.
      words: What it needs after its name, such as "at least one image".
      takes_data: Whether DATA may follow its name, in place of --dataset.
    """

    usage: str
    summary: str
    action: Callable[..., Result | None]
    kinds: tuple[type[Config], ...] = ()
    needs: tuple[str, ...] = ()
    allows: tuple[str, ...] = ()
    words: str | None = None
    takes_data: bool = False

    @property
    def flags(self) -> list[str]:
        """The names of all its flags."""
        settings = [field.name for kind in self.kinds for field in dataclasses.fields(kind)]
        return list(dict.fromkeys([*self.needs, *self.allows, *settings]))


@dataclass(frozen=True)
class Command:
    """A program. Given no verb it does its `default`, or if it has none, shows its help."""

    name: str
    summary: str
    verbs: Mapping[str, Verb]
    default: str | None = None


def main(command: Command, words: list[str] | None) -> None:
    """Runs a command line. A user's mistake ends it with a short message and status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Labels may not fit the encoding.
    try:
        _dispatch(command, sys.argv[1:] if words is None else words)
    except UserError as error:
        say(f"{command.name}: {error}")
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        say(f"{command.name}: {error}. Put that right and run the same command again to resume.")
        sys.exit(1)
    except KeyboardInterrupt:
        say(f"{command.name}: stopped. Run the same command again to resume.")
        sys.exit(130)


def _dispatch(command: Command, words: list[str]) -> None:
    verbs = command.verbs
    named = next((verbs[word] for word in words if word in verbs), None)
    # The named verb comes last, so that its defaults and help are those in the registry.
    ordered = [*verbs.values(), named or verbs.get(command.default or "")]
    registry = presets.define_flags(*(kind for verb in ordered if verb for kind in verb.kinds))
    for name in sorted(VERB_FLAGS.keys() - set(registry)):
        flags.DEFINE_string(name, "", VERB_FLAGS[name], registry, module_name=sys.argv[0])
    if _HELP & set(words) or not (words or command.default):
        print(_help(command, named, registry))
        return
    chosen, others = presets.parse_flags(registry, words)
    name, *rest = others or [command.default or ""]
    if name not in verbs:
        problem = f"There is no verb {name!r}" if name else "Give a verb"
        raise UserError(f"{problem}. Choose from {', '.join(verbs)}.")
    verb = verbs[name]
    usage = f"Usage: {command.name} {name} {verb.usage}"
    if verb.takes_data and rest and "dataset" not in chosen:
        chosen["dataset"] = rest.pop(0)
    if missing := [flag for flag in verb.needs if not chosen.get(flag)]:
        raise UserError(f"{name} needs --{missing[0]}. {usage}")
    if stray := [flag for flag in chosen if flag not in verb.flags]:
        raise UserError(f"{name} does not take --{stray[0]}. {usage}")
    if bool(rest) != bool(verb.words):
        problem = f"does not take {rest[0]!r}" if rest else f"needs {verb.words}"
        raise UserError(f"{name} {problem}. {usage}")
    if verb.takes_data and command.default is None and "dataset" not in chosen:
        raise UserError(f"{name} needs the data. {usage}")
    result = verb.action(*rest, **chosen)
    if result is not None:
        print(printable(result.summary))
        if (report := result.folder / "report.html").exists():
            say(f"Report: {report}")
        if result.exit_status:
            sys.exit(result.exit_status)


def _help(command: Command, named: Verb | None, registry: flags.FlagValues) -> str:
    """The named verb with its flags. Otherwise every verb, with the flags of a paper's command."""
    verbs = {name: verb for name, verb in command.verbs.items() if named in (None, verb)}
    default = f" ({command.default} is the default verb)" if command.default and not named else ""
    lines = [command.summary, "", f"Usage{default}:"]
    for name, verb in verbs.items():
        lines += [f"  {command.name} {name} {verb.usage}", f"      {verb.summary}"]
    if not (named or command.default):
        return "\n".join([*lines, "", f"`{command.name} VERB --help` lists a verb's flags."])
    if names := list(dict.fromkeys(name for verb in verbs.values() for name in verb.flags)):
        lines += ["", "Flags (a preset overrides the defaults shown, and a flag overrides both):"]
    for name in names:
        lines.append(f"  --{name}={registry[name].default}")
        lines.append(textwrap.indent(textwrap.fill(registry[name].help or "", 90), " " * 6))
    return "\n".join(lines)


def inspect_verb(kind: type[Any]) -> Verb:
    """`inspect`, with the settings of `kind`."""

    def inspect(**chosen: Any) -> None:
        from shortcut_core.data.loading import load_dataset

        print(json.dumps(load_dataset(presets.resolve(kind, chosen)).describe(), indent=1))

    summary = "Prints the data's classes, splits and skipped files as JSON."
    return Verb("DATA", summary, inspect, (kind,), takes_data=True)


def predict_verb(*ignored: type[Settings]) -> Verb:
    """`predict`. A paper's command also accepts the flags of its training there."""

    def predict(*paths: str, model: str, **chosen: Any) -> None:
        own = {field.name for field in dataclasses.fields(PredictConfig)}
        config = PredictConfig(**{name: value for name, value in chosen.items() if name in own})
        write_predictions(predict_files(model, paths, config), sys.stdout)

    return Verb(
        "--model=MODEL [--classes=A,B] [--top=K] IMAGE...",
        "Prints each image's class as CSV.",
        predict,
        (*ignored, PredictConfig),
        needs=("model",),
        words="at least one image",
    )


def sweep_verb(kind: type[Settings], sweep: Callable[..., Result]) -> Verb:
    """`sweep`, with the settings of `kind`."""
    summary = "Trains once for each value of a flag, sharing the stages that do not change."
    return Verb("--over=FLAG --values=A,B,...", summary, sweep, (kind,), needs=("over", "values"))
