"""What the three commands share: parsing verbs and flags, printing help, and reporting errors."""

import argparse
import io
import json
import os
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, make_dataclass
from typing import Any, NoReturn

from absl import flags
from absl.flags import argparse_flags

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import printable, say
from shortcut_core.config import presets
from shortcut_core.config.data import DataConfig
from shortcut_core.config.fields import Config
from shortcut_core.config.settings import NOT_IN_INSPECT, Settings
from shortcut_core.runs.prediction import PredictConfig, predict_files, write_predictions
from shortcut_core.runs.results import Result

VERB_FLAGS = {
    "model": "A model: RUN/models/NAME, or a file. See docs/guides/models.md.",
    "over": "The flag that sweep varies.",
    "values": "The values that sweep gives that flag, separated by commas.",
}


@dataclass(frozen=True)
class Verb:
    """One thing that a command does.

    Attributes:
      usage: What follows the verb's name, for --help.
      summary: What the verb does, in one line.
      action: Takes the positional arguments, and each flag that was given as a keyword.
      kinds: The configurations whose fields are the verb's flags. Any other flag is refused.
      needs: The flags of VERB_FLAGS that are required.
      allows: The flags of VERB_FLAGS that are optional.
      repeats: Those of `needs` and `allows` that may be given several times. The action gets
        each of them as a list, in the order given.
      words: The positional arguments that it requires, such as "at least one image".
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
    repeats: tuple[str, ...] = ()

    @property
    def flags(self) -> list[str]:
        """The names of all its flags."""
        settings = [name for kind in self.kinds for name in kind.flag_names()]
        return list(dict.fromkeys([*self.needs, *self.allows, *settings]))


@dataclass(frozen=True)
class Command:
    """A program. Given no verb, it runs its `default` verb, or without one shows its help."""

    name: str
    summary: str
    verbs: Mapping[str, Verb]
    default: str | None = None


def main(command: Command, words: list[str] | None) -> None:
    """Runs a command line. A user's mistake ends it with a short message and status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Labels may not fit the encoding.
    try:
        _run(command, sys.argv[1:] if words is None else words)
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


class _Parser(argparse_flags.ArgumentParser):
    """Finds the verb and answers --help. The verb's flags are left to absl's own parser.

    argparse would not understand `--corruptions=false`, and would drop the images that follow a
    flag, as in `predict A --top=2 B`.
    """

    def __init__(self, **keywords: Any) -> None:
        super().__init__(
            inherited_absl_flags=None,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **keywords,
        )

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}.")


def _parser(command: Command) -> _Parser:
    """A command with a default verb lists every flag in its own help."""
    verbs = list(command.verbs.values())
    if command.default:
        epilog = f"{command.default} is the default verb.\n\n"
        epilog += _flag_help([*verbs, command.verbs[command.default]])
    else:
        epilog = f"`{command.name} VERB --help` lists a verb's flags."
    usages = [f"{command.name} {name} {verb.usage}" for name, verb in command.verbs.items()]
    parser = _Parser(
        prog=command.name,
        usage="\n       ".join(usages),
        description=command.summary,
        epilog=epilog,
    )
    choices = parser.add_subparsers(dest="verb", metavar="VERB", title="verbs")
    for (name, verb), usage in zip(command.verbs.items(), usages, strict=True):
        choices.add_parser(
            name,
            usage=usage,
            help=verb.summary,
            description=verb.summary,
            epilog=_flag_help([verb]),
        )
    return parser


def _registry(verbs: Sequence[Verb]) -> flags.FlagValues:
    """The verbs' flags. A flag that several verbs share gets the last verb's default and help."""
    registry = presets.define_flags(*(kind for verb in verbs for kind in verb.kinds))
    where: dict[str, Any] = {"flag_values": registry, "module_name": sys.argv[0]}
    for name in sorted(VERB_FLAGS.keys() - set(registry)):
        if name in verbs[-1].repeats:
            description = f"{VERB_FLAGS[name]} Repeat the flag to give several."
            flags.DEFINE_multi_string(name, None, description, **where)
        else:
            flags.DEFINE_string(name, "", VERB_FLAGS[name], **where)
    registry.remove_flag_values(list(set(registry) - {n for verb in verbs for n in verb.flags}))
    return registry


def _flag_help(verbs: Sequence[Verb]) -> str:
    registry, lines = _registry(verbs), []
    for name in dict.fromkeys(name for verb in verbs for name in verb.flags):
        lines.append(f"  --{name}={presets.as_flag(registry[name].default)}")
        lines.append(textwrap.indent(textwrap.fill(registry[name].help or "", 90), " " * 6))
    title = "flags (a preset overrides the defaults shown, and a flag overrides both):"
    return "\n".join([title, *lines]) if lines else ""


def _with_verb(command: Command, words: list[str]) -> list[str]:
    """Puts the default verb first if no verb is named. Only --flag=VALUE may precede a verb."""
    first = next((word for word in words if not (word.startswith("-") and "=" in word)), "-")
    if command.default and first.startswith("-") and first not in ("-h", "--help", "--helpfull"):
        return [command.default, *words]
    return words or ["--help"]


def _run(command: Command, words: list[str]) -> None:
    try:
        parsed, others = _parser(command).parse_known_args(_with_verb(command, words))
    except SystemExit:  # It has shown the help.
        return
    if parsed.verb is None:
        raise UserError(f"Give a verb. Choose from {', '.join(command.verbs)}.")
    rest, chosen = _arguments(command, parsed.verb, others)
    result = command.verbs[parsed.verb].action(*rest, **chosen)
    if result is not None:
        print(printable(result.summary))
        if result.report.exists():
            say(f"Report: {result.report}")
        if result.exit_status:
            sys.exit(result.exit_status)


def _arguments(command: Command, name: str, words: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Parses the words into the action's positional arguments and its keywords."""
    verb = command.verbs[name]
    usage = f"Usage: {command.name} {name} {verb.usage}"
    try:
        chosen, rest = presets.parse_flags(_registry([verb]), words)
    except presets.UnknownFlag as flag:
        hint = presets.suggestion(flag.name, verb.flags)
        raise UserError(f"{name} does not take --{flag.name}.{hint} {usage}") from None
    if verb.takes_data and rest and "dataset" not in chosen:
        chosen["dataset"] = rest.pop(0)
    if missing := [flag for flag in verb.needs if not chosen.get(flag)]:
        raise UserError(f"{name} needs --{missing[0]}. {usage}")
    if bool(rest) != bool(verb.words):
        problem = f"does not take {rest[0]!r}" if rest else f"needs {verb.words}"
        raise UserError(f"{name} {problem}. {usage}")
    if verb.takes_data and command.default is None and "dataset" not in chosen:
        raise UserError(f"{name} needs the data. {usage}")
    return rest, chosen


def inspect_verb(kind: type[Any]) -> Verb:
    """The verb `inspect`, with the settings of `kind` that affect how data is read and split."""
    used = {*DataConfig.flag_names(), "preset", "backbone", "finetune"} - NOT_IN_INSPECT
    unused = frozenset(kind.names()) - used
    own = make_dataclass(
        kind.__name__, [], bases=(kind,), namespace={"unused": unused}, frozen=True
    )

    def inspect(**chosen: Any) -> None:
        from shortcut_core.data.loading import load_dataset

        print(json.dumps(load_dataset(presets.resolve(own, chosen)).describe(), indent=1))

    summary = "Prints the data's classes, splits and skipped files as JSON."
    return Verb("DATA", summary, inspect, (own,), takes_data=True)


def predict_verb() -> Verb:
    """`predict`."""

    def predict(*paths: str, model: str, **chosen: Any) -> None:
        write_predictions(predict_files(model, paths, PredictConfig(**chosen)), sys.stdout)

    return Verb(
        "--model=MODEL [--classes=A,B] [--top=K] [--mark_unfamiliar] IMAGE...",
        "Prints each image's class as CSV.",
        predict,
        (PredictConfig,),
        needs=("model",),
        words="at least one image",
    )


def sweep_verb(kind: type[Settings], sweep: Callable[..., Result]) -> Verb:
    """The verb `sweep`, with the settings of `kind`."""
    summary = "Trains once for each value of a flag, sharing the stages that do not change."
    return Verb("--over=FLAG --values=A,B,...", summary, sweep, (kind,), needs=("over", "values"))
