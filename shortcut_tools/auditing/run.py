"""The `audit` verb: opens the data and any model, audits them, and writes the run folder."""

import dataclasses
import os
import time
from typing import Any

import numpy as np
import pandas as pd

from divine_tf.audit_maps import DominanceMaps, NoGradient
from shortcut_core.audit.cached import cached_audit
from shortcut_core.audit.model import audit_model, images_to_edit, no_verdict
from shortcut_core.audit.outcome import Audit
from shortcut_core.audit.reliance import probabilities
from shortcut_core.audit.report.page import AuditReport, render_page
from shortcut_core.audit.slices import score_held_out
from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import say, silenced
from shortcut_core.base.randomness import generator
from shortcut_core.config.data import DataConfig
from shortcut_core.config.model import UserModelConfig
from shortcut_core.config.presets import as_flag
from shortcut_core.config.settings import MIN_GROUP_SIZE, RunSettings
from shortcut_core.config.thresholds import SAMPLED_IMAGES
from shortcut_core.config.words import WordsConfig
from shortcut_core.cues.registry import CUES
from shortcut_core.data.balancing import evenly
from shortcut_core.data.dataset import Dataset
from shortcut_core.data.loading import load_dataset, read_dataset
from shortcut_core.data.splits.carving import limited
from shortcut_core.encoders.features import Encoder
from shortcut_core.encoders.language import language_model_name, open_phrasebook
from shortcut_core.encoders.opening import open_encoder, open_for_audit
from shortcut_core.encoders.phrasebook import Phrasebook
from shortcut_core.models.keras_predictor import KerasPredictor
from shortcut_core.report.page import Section
from shortcut_core.runs import left_out
from shortcut_core.runs.launch import Call
from shortcut_core.runs.lifecycle import open_workspace, publish
from shortcut_core.runs.users_model import UsersModel, open_users_model
from shortcut_core.runtime.devices import Devices, open_devices
from shortcut_core.runtime.stages import Workspace
from shortcut_tools.auditing.first_look import first_look, first_verdict, is_worth_it
from shortcut_tools.auditing.groups import NOT_MEASURED, Grouping, find_grouping
from shortcut_tools.auditing.result import AuditResult
from shortcut_tools.auditing.settings import AuditSettings
from shortcut_tools.auditing.table import image_table, in_given_order, write_table

FAILED = 3  # The exit status when --fail_above fails. A user's mistake gives 2.
_SMALL_SIDE = 64
_MAPPED_IMAGES = 60  # Enough for a mark in a fixed position to stand out in the mean map.


def audit_features(
    name: str | None,
    dataset: Dataset,
    devices: Devices,
    settings: RunSettings,
    words: Phrasebook | None = None,
) -> Encoder | None:
    """The audit's backbone: the named one, or by default resnet18 for images over 64 px.

    If resnet18 cannot be downloaded, the image encoder of `words` is used in its place.
    """
    if name is None and max(dataset.image_shape[:2]) > _SMALL_SIDE:
        spare = words.encoder if words and isinstance(words.encoder, Encoder) else None
        return open_for_audit("resnet18", spare, dataset, settings, devices)
    if name is None or name.lower() == "none":
        return None
    return open_encoder(name, dataset, settings, devices)


def _phrasebook(settings: AuditSettings, dataset: Dataset, devices: Devices) -> Phrasebook | None:
    """The phrases to try, or None if no cue uses them. --backbone=none downloads no encoder."""
    cues = [CUES[name] for name in settings.cues or CUES if name in CUES]
    if settings.words and not any(cue.needs_words for cue in cues):
        raise UserError("--words would have no effect. Add words to --cues.")
    if not any(cue.uses_words for cue in cues):
        return None
    by_default = (settings.backbone or "").lower() != "none"
    return open_phrasebook(settings, dataset, devices, by_default)


def _audit(
    settings: AuditSettings,
    dataset: Dataset,
    features: Encoder | None,
    words: Phrasebook | None,
    users: UsersModel | None,
    devices: Devices,
) -> Audit:
    cues, images, seed = settings.cues or None, settings.sample_images, settings.seed
    data = cached_audit(
        dataset, features, words, settings, devices, cues=cues, images=images, seed=seed
    )
    if users is None:
        return Audit(data)
    model = users.opened
    if model.doubt:
        return Audit(data, no_verdict(cues), doubt=model.doubt)
    hosts = images_to_edit(dataset)
    swapped = audit_model(model.predictor, data, hosts, images=settings.swaps, cues=cues, seed=seed)
    if users.unseen:
        held_out = score_held_out(
            model.predictor, dataset, users.unseen, features, images, seed, data.words
        )
        return Audit(data, swapped, held_out)
    return Audit(data, swapped)


def _dominance_sections(users: UsersModel | None, devices: Devices, seed: int) -> list[Section]:
    """The dominance maps of a Keras model. Other formats give no gradients."""
    if users is None or users.opened.doubt or users.opened.keras_model is None:
        return []
    dataset = users.opened.dataset
    train = dataset.splits["train"]
    rows = evenly(train.labels, _MAPPED_IMAGES, generator("dominance maps", seed))
    classifier = KerasPredictor(users.opened.keras_model, dataset.classes, devices)
    try:
        return [DominanceMaps.measure(classifier, train.take(rows)).section(dataset.classes)]
    except NoGradient:
        say("The model has no gradient with respect to its input, so it gets no dominance maps.")
        return []


def _grouping(
    settings: AuditSettings, audit: Audit, features: Encoder | None, users: UsersModel | None
) -> Grouping:
    """Finds the groups with the encoder that `fix` would use: for photographs, SigLIP."""
    if not settings.measure_all:
        return NOT_MEASURED
    data, encoder = audit.data, features
    outside = len(data.everything) - len(data.sampled)
    if outside > SAMPLED_IMAGES and any(one.is_found for one in data.detections):
        say(f"Measuring the findings in {outside:,} more images. --nomeasure_all skips this.")
    is_default = features is not None and users is None and settings.backbone is None
    if is_default and data.words and isinstance(data.words.encoder, Encoder):
        encoder = data.words.encoder
    model = users.opened.predictor if users and not audit.doubt else None
    return find_grouping(data, settings, encoder, model)


def _images(
    call: Call[AuditSettings], dataset: Dataset, audit: Audit, grouping: Grouping
) -> pd.DataFrame:
    """The image table. For arrays, in memory or in an .npz file, it has the arrays' order."""
    settings, given = call.settings, call.given
    table = image_table(audit.data, grouping if settings.measure_all else None)
    if given is None and settings.dataset.lower().endswith(".npz"):
        given = read_dataset(settings)
    if given is None:
        return table
    if not np.isin(dataset.splits["train"].digests, given.splits["train"].digests).all():
        # Rows are matched by their pixels, which a model that crops its input has changed.
        with silenced():
            dataset = limited(load_dataset(settings, given), settings)
    return in_given_order(table, dataset, given)


def _with_left_out(users: UsersModel, dataset: Dataset) -> tuple[Dataset, dict[str, Any]]:
    """If many held-out images were left out as leaks, adds the accuracy with and without them."""
    name = str(users.unseen)
    if (leaked := left_out.many_left_out(dataset, name)) is None:
        return dataset, {}
    split, predictor = dataset.splits[name], users.opened.predictor
    kept, rest = (probabilities(predictor, s.images, dataset.classes) for s in (split, leaked))
    whole = left_out.whole_split_metrics(dataset, name, kept, rest, (), MIN_GROUP_SIZE)
    metrics = {"accuracy": float(np.mean(kept.argmax(1) == split.labels)), left_out.KEY: whole}
    sentences = left_out.left_out_sentences({"models": {"the model": metrics}}, dataset, name)
    notes = tuple(dict.fromkeys([*dataset.notes, *sentences]))
    return dataclasses.replace(dataset, notes=notes), {left_out.KEY: whole}


def _flags(values: dict[str, Any]) -> list[str]:
    return [f"--{name}={as_flag(value)}" for name, value in values.items()]


def _reading_flags(settings: AuditSettings) -> dict[str, Any]:
    """The flags that the user gave for reading the data and the model."""
    chosen = DataConfig.of(settings).changes() | UserModelConfig.of(settings).changes()
    return chosen | ({"data_dir": settings.data_dir} if settings.data_dir else {})


def _fix_words(call: Call[AuditSettings], source: Any) -> list[str]:
    """The start of the `shortcut fix` command. DATA and MODEL stand for objects in memory."""
    settings = call.settings
    chosen = _reading_flags(settings)
    chosen.pop("groups", None)  # The page has checkboxes for these.
    if source is not None:
        chosen["model"] = source if isinstance(source, str) else "MODEL"
    chosen |= WordsConfig.of(settings).changes()
    if settings.backbone:
        chosen["backbone"] = settings.backbone
    data = settings.dataset if call.given is None else "DATA"
    if data.startswith("-"):
        data = f"--dataset={data}"
    return ["shortcut", "fix", data, *_flags(chosen)]


def _report_early(
    call: Call[AuditSettings],
    dataset: Dataset,
    features: Encoder | None,
    words: Phrasebook | None,
    workspace: Workspace,
    flags: list[str],
) -> None:
    """Says a first verdict and writes its report, which the full audit's then replaces."""
    slowest = words.encoder if words else features
    if not (isinstance(slowest, Encoder) and is_worth_it(dataset, slowest, call.settings)):
        return
    if audit := first_look(dataset, features, words, call.settings, workspace.devices):
        verdict, path = first_verdict(audit), workspace.folder / "report.html"
        page = render_page(audit, dataset, _fix_words(call, None), flags, verdict=verdict)
        with workspace.writing(path) as scratch:
            scratch.write_text(page, encoding="utf-8")
        say(f"{verdict}\nIts report: {path}")


def _unchecked(settings: AuditSettings, audit: Audit) -> list[str]:
    """The unchecked cues that fail --fail_above: any that --cues names, or else all if none ran.

    A search for leaks says nothing about shortcuts, so by default it does not count as a check.
    """
    decided = {finding.cue for finding in audit.findings if finding.status != "not_checked"}
    wanted = [name for name in settings.cues or CUES if name not in settings.allow]
    missed = [name for name in wanted if name not in decided]
    return missed if settings.cues or missed == wanted else []


def _exit_status(settings: AuditSettings, audit: Audit) -> int:
    if settings.fail_above is None:
        return 0
    if failures := audit.failures(settings.fail_above, settings.allow, settings.cues):
        cues = ", ".join(dict.fromkeys(finding.cue for finding in failures))
        say(f"These findings are stronger than --fail_above={settings.fail_above:g}: {cues}.")
    elif audit.doubt:
        say("The model could not be tested, so it fails --fail_above.")
    elif unchecked := _unchecked(settings, audit):
        say(f"These cues could not be checked, so --fail_above fails: {', '.join(unchecked)}.")
    else:
        return 0
    return FAILED


def run_audit(call: Call[AuditSettings], source: Any) -> AuditResult:
    """Audits the data, and the model `source` if it is not None. See `open_model` for its forms."""
    started, settings = time.monotonic(), call.settings
    if source is None and (stray := UserModelConfig.of(settings).changes()):
        raise UserError(f"--{next(iter(stray))} describes a model. Give --model, or leave it out.")
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    devices = open_devices(settings).unreplicated()
    users = None if source is None else open_users_model(call, source, devices)
    model = users.opened if users else None
    dataset = model.dataset if model else limited(load_dataset(settings, call.given), settings)
    words = _phrasebook(settings, dataset, devices)
    features = audit_features(settings.backbone, dataset, devices, settings, words)
    fingerprints = {"data": dataset.fingerprint(), "model": model and model.fingerprint}
    used = _reading_flags(settings) | {
        "backbone": features.backbone.name if features else "none",
        "sample_images": settings.sample_images,
        "seed": settings.seed,
    }
    used |= WordsConfig.of(settings).changes()
    if settings.cues:
        used["cues"] = settings.cues
    if model:
        used |= {"swaps": settings.swaps, "input_range": model.input_range}
    with open_workspace(settings, devices, "audit", fingerprints) as workspace:
        if users is None:
            _report_early(call, dataset, features, words, workspace, _flags(used))
        audit = _audit(settings, dataset, features, words, users, devices)
        grouping = _grouping(settings, audit, features, users)
        table = _images(call, dataset, audit, grouping)
        with workspace.writing(workspace.folder / "findings.csv") as scratch:
            write_table(scratch, table)
        results = audit.record() | {"backbone": used["backbone"], "data": dataset.describe()}
        results["weights"] = grouping.record()
        results["language_model"] = language_model_name(settings) if words else "none"
        if model:
            results |= {"input_range": model.input_range, "doubt": model.doubt}
        if users and users.unseen and audit.held_out:
            dataset, both_ways = _with_left_out(users, dataset)
            results |= both_ways
        page = render_page(
            audit,
            dataset,
            _fix_words(call, source),
            _flags(used),
            sections=_dominance_sections(users, devices, settings.seed),
            table_note=f"findings.csv has a row for every image. {grouping.sentence}",
        )
        result = publish(workspace, results, AuditReport.of(audit, dataset, page), started)
    return AuditResult(
        result.folder,
        result.results,
        result.summary,
        _exit_status(settings, audit),
        findings=tuple(audit.findings),
        images=table,
        weighting=grouping.sentence,
    )
