"""The `diffdiv` command."""

from diffdiv_tf import api
from diffdiv_tf.settings import DiffDivSettings, SelectSettings
from shortcut_core.runs import cli

COMMAND = cli.Command(
    "diffdiv",
    "Trains an ensemble whose members use different cues, by disagreement on synthetic images.",
    {
        "train": cli.Verb(
            "[--dataset=DATA] [--preset=NAME]",
            "Trains an ensemble under each condition, and selects members.",
            api.train,
            (DiffDivSettings,),
            takes_data=True,
        ),
        "sweep": cli.sweep_verb(DiffDivSettings, api.sweep),
        "select": cli.Verb(
            "--model=RUN/models/NAME --dataset=EXAMPLES",
            "Keeps the members that fit a few labelled examples best.",
            api.select,
            (SelectSettings,),
            needs=("model",),
            takes_data=True,
        ),
        "inspect": cli.inspect_verb(DiffDivSettings),
        "predict": cli.predict_verb(),
    },
    default="train",
)


def main(words: list[str] | None = None) -> None:
    """Runs `diffdiv` with the given command-line arguments, or by default with `sys.argv`."""
    cli.main(COMMAND, words)
