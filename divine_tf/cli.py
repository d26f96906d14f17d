"""The `divine` command."""

from divine_tf import api
from divine_tf.settings import DivineSettings
from shortcut_core.runs import cli

SUMMARY = "Finds the pixels that a classifier leans on, and trains one that holds up without them."
VERBS = {
    "train": cli.Verb("--dataset=DATA [--preset=NAME]", api.train),
    "audit": cli.Verb("--model=FILE.keras --dataset=DATA", api.audit, ("model",)),
    "sweep": cli.Verb("--over=FLAG --values=A,B,...", api.sweep, ("over", "values")),
}


def main(words: list[str] | None = None) -> None:
    cli.main(DivineSettings, SUMMARY, VERBS, words)
