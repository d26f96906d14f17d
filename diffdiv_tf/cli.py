"""The `diffdiv` command."""

from diffdiv_tf import api
from diffdiv_tf.settings import DiffDivSettings
from shortcut_core.runs import cli

SUMMARY = (
    "Trains an ensemble whose members use different cues, by disagreement on synthetic images."
)
VERBS = {
    "train": cli.Verb("[--dataset=DATA] [--preset=NAME]", api.train),
    "sweep": cli.Verb("--over=FLAG --values=A,B,...", api.sweep, ("over", "values")),
    "select": cli.Verb("--model=RUN/models/NAME --dataset=EXAMPLES", api.select, ("model",)),
}


def main(words: list[str] | None = None) -> None:
    cli.main(DiffDivSettings, SUMMARY, VERBS, words)
