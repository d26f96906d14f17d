"""The report's image grids: samples (Figure 2), and the images that members disagree on."""

import numpy as np

from diffdiv_tf.counterfactuals import Sampler
from diffdiv_tf.evaluation import disagreement_rate
from diffdiv_tf.fidelity import held_out_samples
from diffdiv_tf.scoring import scored_split
from diffdiv_tf.settings import DiffDivConfig
from shortcut_core.data.splits.carving import sample
from shortcut_core.methods.trial import Trial
from shortcut_core.report.page import Sheet
from shortcut_core.report.plots import image_grid

EXAMPLES = 12


def samples_picture(trial: Trial, sampler: Sampler, chosen: int) -> Sheet:
    """Real images above each fidelity's samples."""
    rows = {"real, training": sample(trial.dataset.splits["train"], EXAMPLES, "shown").images[:]}
    for fidelity in sampler.snapshots:
        name = f"{fidelity} {trial.config(DiffDivConfig).fidelity_unit}"
        if fidelity == chosen:
            name += " (chosen)"
        rows[name] = held_out_samples(trial, sampler, fidelity)[:EXAMPLES]
    caption = (
        "Real images, and the diffusion model's first samples at each fidelity (not cherry-picked)."
    )
    return image_grid(caption, rows)


def disagreement_picture(trial: Trial, condition: str, logits: np.ndarray) -> Sheet:
    """The images on which the members disagree most."""
    order = np.argsort(-disagreement_rate(logits), kind="stable")[:EXAMPLES]
    votes = [np.bincount(members, minlength=2) for members in logits[order].argmax(2)]
    titles = [":".join(map(str, np.sort(counts[counts > 0])[::-1][:3])) for counts in votes]
    caption = (
        f"The held-out images on which the members of the {condition} ensemble disagree most. "
        "The numbers are the members' votes for the leading classes."
    )
    return image_grid(caption, {"most disputed": scored_split(trial).images[order]}, titles)
