"""Selects members of an ensemble, as in section S2.2 or by a few labelled examples."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from diffdiv_tf.evaluation import CLEAR_MARGIN
from diffdiv_tf.settings import DiffDivSettings
from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say
from shortcut_core.data.dataset import Dataset, Split, encode
from shortcut_core.data.loading import read_dataset, resized_split
from shortcut_core.models.inference import map_images
from shortcut_core.models.loaders.adapter import load_model
from shortcut_core.models.loaders.model_paths import model_file, stored_classes
from shortcut_core.report.page import Table
from shortcut_core.runs.export import write_classifier
from shortcut_core.runs.model_ranges import trained_grey_ranges
from shortcut_core.runs.results import Result
from shortcut_core.runtime.devices import open_devices
from shortcut_core.runtime.write_errors import plain_write_errors
from shortcut_core.training.network import with_members


def kept_count(members: int, keep: int | None) -> int:
    """How many members to select: --keep, or by default a quarter of them."""
    return min(members, keep or max(1, members // 4))


def select_as_in_paper(averted: np.ndarray, validation: np.ndarray, count: int) -> list[int]:
    """Keeps every `averted` member, then the most accurate others until there are `count`.

    A member is averted if it follows a cue other than the shortcut.
    """
    ranked = np.lexsort((-validation, ~averted))
    return sorted(ranked[: max(count, int(averted.sum()))].tolist())


def tied_cues(baseline: np.ndarray) -> list[int]:
    """The cues that the baseline follows about equally well, if there are several.

    `baseline` holds its members' accuracy on each cue, [members, cues].
    """
    means = baseline.mean(0)
    leading = np.flatnonzero(means > means.max() - CLEAR_MARGIN).tolist()
    return leading if len(leading) > 1 else []


def select_for_cues(accuracies: np.ndarray, cues: Sequence[int], count: int) -> list[int]:
    """The best member on each of the cues, then the next best, until there are `count`."""
    in_turn = np.argsort(-accuracies[:, cues], axis=0, kind="stable").ravel().tolist()
    return sorted(list(dict.fromkeys(in_turn))[: max(count, len(set(in_turn[: len(cues)])))])


def select_by_examples(logits: np.ndarray, labels: np.ndarray, count: int) -> list[int]:
    """The members that get most examples right. Ties are broken by log-likelihood."""
    right = (logits.argmax(2) == labels[:, None]).sum(0)
    likelihood = log_softmax(logits, 2)[np.arange(len(labels)), :, labels].sum(0)
    return sorted(np.lexsort((-likelihood, -right))[:count].tolist())


def run_selection(model: str, settings: DiffDivSettings, given: Dataset | None) -> Result:
    """The `select` verb: saves the members of an exported ensemble that fit the examples best."""
    path, devices = model_file(model), open_devices(settings).unreplicated()
    ensemble, classes = load_model(path), stored_classes(path)
    if classes is None or len(ensemble.output_shape) != 3:
        raise UserError(f"{model} is not an exported ensemble. Give RUN/models/CONDITION.")
    out = Path(settings.out).expanduser() if settings.out else path.parent.with_name("chosen")
    if out.exists():
        raise UserError(f"{out} exists. Choose another folder with --out.")
    ranges = trained_grey_ranges(model)
    dataset = given or read_dataset(settings, ensemble.input_shape[1:], ranges)
    for item in dataset.skipped:
        say(f"Skipped {item['path']}: {item['reason']}")
    if unknown := [name for name in dataset.classes if name not in classes]:
        raise UserError(f"The model has no class {unknown[0]!r}. Use {', '.join(classes[:20])}.")
    examples = resized_split(
        Split.joined(list(dataset.splits.values())), ensemble.input_shape[1:], settings
    )
    labels = encode(dataset.classes, classes)[examples.labels]
    answer = devices.rowwise(lambda batch: ensemble(batch["images"], training=False))
    logits, members = map_images(devices, answer, examples.images), ensemble.output_shape[1]
    chosen = select_by_examples(logits, labels, kept_count(members, settings.keep))
    with plain_write_errors(out), files.atomic_write(out) as scratch:
        write_classifier(scratch, with_members(ensemble, chosen), classes, ranges)
    accuracies = (logits.argmax(2) == labels[:, None]).mean(0)
    rows = [[str(index), f"{100 * accuracies[index]:.1f}"] for index in chosen]
    summary = f"Saved {len(chosen)} of {members} members as {out}.\n"
    summary += Table("", ["member", f"accuracy (%) on the {len(labels)} examples"], rows).text()
    return Result(out, {"members": chosen, "accuracies": accuracies.tolist()}, summary)
