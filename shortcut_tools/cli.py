"""The `shortcut` command."""

from shortcut_core.runs import cli
from shortcut_tools import api
from shortcut_tools.auditing.settings import AuditSettings
from shortcut_tools.benchmarking.settings import BenchmarkSettings
from shortcut_tools.evaluating.api import VERB as EVALUATE
from shortcut_tools.exporting.api import export_verb
from shortcut_tools.fixing.settings import FixSettings
from shortcut_tools.listing import LISTS
from shortcut_tools.settings import InspectSettings, TrainSettings, with_method_configs


def _list(*kinds: str) -> None:
    for lines in [api.list_names(kind) for kind in kinds]:
        width = max(map(len, lines))
        print("\n".join(f"{name:{width}}  {line}" for name, line in lines.items()))


def command() -> cli.Command:
    """The command's verbs, with the flags of every method that has been registered so far."""
    verbs = {
        "train": cli.Verb(
            "DATA [--methods=A,B] [--backbone=NAME]",
            "Trains the named methods on the same splits and settings, and compares them.",
            api.train,
            (with_method_configs(TrainSettings),),
            takes_data=True,
        ),
        "audit": cli.Verb(
            "DATA [--model=MODEL] [--fail_above=STRENGTH]",
            "Checks the data, and the model if there is one, for shortcuts. Trains no network.",
            api.audit,
            (AuditSettings,),
            allows=("model",),
            takes_data=True,
        ),
        "fix": cli.Verb(
            "DATA [--model=M] [--groups=COLUMN] [--deploy=NETWORK] [--recall=CLASS=SHARE]",
            "Finds the shortcut, trains a model without it, and measures the difference.",
            api.fix,
            (with_method_configs(FixSettings),),
            allows=("model",),
            takes_data=True,
        ),
        "export": export_verb(),
        "evaluate": EVALUATE,
        "benchmark": cli.Verb(
            "--data_dir=FOLDER [--tasks=A,B] [--methods=A,B]",
            "Compares methods over several seeds, on tasks whose shortcuts are known.",
            api.benchmark,
            (with_method_configs(BenchmarkSettings),),
        ),
        "predict": cli.predict_verb(),
        "inspect": cli.inspect_verb(InspectSettings),
        "list": cli.Verb(
            "|".join(LISTS),
            "Lists the names that flags take, with what each is and what it needs.",
            _list,
            words="what to list",
        ),
    }
    summary = "Names the shortcut that an image classifier takes, and trains one without it."
    return cli.Command("shortcut", summary, verbs)


def main(words: list[str] | None = None) -> None:
    """Runs `shortcut` with these words, or with the process's own."""
    cli.main(command(), words)
