"""DiffDiv's conditions as methods. Importing this loads no TensorFlow."""

from diffdiv_tf.settings import DiffDivConfig, HeadsConfig
from shortcut_core.methods.method import Method, lazy
from shortcut_core.methods.registry import without_encoder
from shortcut_core.methods.repair import Repair


def _condition(name: str, summary: str) -> Method:
    return Method(
        name,
        summary,
        lazy(f"diffdiv_tf.conditions:fit_{name}"),
        config=DiffDivConfig,
        workloads=lazy(f"diffdiv_tf.workloads:{name}"),
    )


BASELINE = _condition("baseline", "An ensemble whose members differ only in their initial weights.")
OOD = _condition("ood", "An ensemble that disagrees on real images whose cues conflict.")
DIFFUSION = _condition(
    "diffusion", "An ensemble that disagrees on a diffusion model's samples (DiffDiv)."
)
BLIND = _condition(
    "blind", "Ours: an ensemble in which each member has other aspects of the images randomised."
)
SELECTED = Method(
    "selected",
    "The members that are selected from the last condition's ensemble.",
    lazy("diffdiv_tf.scoring:fit_selected"),
    workloads=lambda *_: [],
)
DIFFDIV_HEADS = Repair(
    "diffdiv_heads",
    "Ours: linear heads on frozen features, trained to disagree on a diffusion model's samples or "
    "on --unlabeled images.",
    fit=lazy("diffdiv_tf.heads:fit_heads"),
    propose=lazy("diffdiv_tf.heads:propose"),
    obstacle=without_encoder,
    on_request=lambda case: True,
    needs=("encoder",),
    config=HeadsConfig,
    version=2,
    workloads=lambda *_: [],
)

CONDITIONS = {method.name: method for method in (BASELINE, OOD, DIFFUSION, BLIND)}
METHODS = {method.name: method for method in (DIFFUSION, BLIND)}
"""The conditions that need no cue labels. `shortcut train` offers these too."""
