"""The `divine` command."""

from divine_tf import api
from divine_tf.settings import DivineAuditSettings, DivineSettings
from shortcut_core.runs import cli

COMMAND = cli.Command(
    "divine",
    "Finds the pixels that a classifier relies on, and trains one that is robust to losing them.",
    {
        "train": cli.Verb(
            "--dataset=DATA [--preset=NAME]",
            "Trains DIVINE and the methods that it is compared with.",
            api.train,
            (DivineSettings,),
            takes_data=True,
        ),
        "audit": cli.Verb(
            "--model=FILE.keras --dataset=DATA",
            "Shows where an existing model's gradients lie.",
            api.audit,
            (DivineAuditSettings,),
            needs=("model",),
            takes_data=True,
        ),
        "sweep": cli.sweep_verb(DivineSettings, api.sweep),
        "inspect": cli.inspect_verb(DivineSettings),
        "predict": cli.predict_verb(),
    },
    default="train",
)


def main(words: list[str] | None = None) -> None:
    """Runs `divine` with the given command-line arguments, or by default with `sys.argv`."""
    cli.main(COMMAND, words)
