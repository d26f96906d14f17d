"""DiffDiv's conditions as methods. Importing this loads no TensorFlow."""

from diffdiv_tf.settings import DiffDivConfig
from shortcut_core.methods.method import Method, lazy


def _condition(name: str, summary: str) -> Method:
    return Method(
        name,
        summary,
        lazy(f"diffdiv_tf.conditions:fit_{name}"),
        config=DiffDivConfig,
        workloads=lazy(f"diffdiv_tf.workloads:{name}"),
    )


BASELINE = _condition("baseline", "An ensemble whose members differ only in their first weights.")
OOD = _condition("ood", "An ensemble that disagrees on real images whose cues conflict.")
DIFFUSION = _condition(
    "diffusion", "An ensemble that disagrees on a diffusion model's samples (DiffDiv)."
)
BLIND = _condition("blind", "Ours: an ensemble whose members each have blind spots of their own.")
SPLICE = _condition("splice", "Ours: the control of diffusion_plus, with no diffusion model.")
DIFFUSION_PLUS = _condition(
    "diffusion_plus", "Ours: an ensemble that learns from images repainted as other classes."
)
SELECTED = Method(
    "selected",
    "The members worth keeping, from the last condition.",
    lazy("diffdiv_tf.scoring:fit_selected"),
    workloads=lambda *_: [],
)

CONDITIONS = {
    method.name: method for method in (BASELINE, OOD, DIFFUSION, BLIND, SPLICE, DIFFUSION_PLUS)
}
METHODS = {method.name: method for method in (DIFFUSION, BLIND, DIFFUSION_PLUS)}
"""Those that need no cues, which `shortcut train` offers too."""
