"""Opens run folders of format versions 1 and 2. No other module knows about those formats.

An old folder is never converted to the current format:

- A finished run returns its stored results, and its folder is not changed.
- An unfinished run resumes with its own settings and checkpoints, if its splits can be
  reproduced. Otherwise it is refused, and its folder is not changed.
- An audit holds no trained models, so it is run again. The old one moves to `version_N/`.
"""

import contextlib
import csv
import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from shortcut_core.base import files
from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import bar, say
from shortcut_core.base.randomness import generator
from shortcut_core.base.rows import slices
from shortcut_core.config.data import DataConfig
from shortcut_core.config.presets import as_flag, read_flag_files
from shortcut_core.config.settings import RunSettings
from shortcut_core.config.training import TrainConfig
from shortcut_core.data.cache import hold
from shortcut_core.data.dataset import SPLITS, Dataset, Split
from shortcut_core.data.images import reading
from shortcut_core.data.spelling import column_key, plain_form
from shortcut_core.data.splits import carving
from shortcut_core.data.splits.links import linked
from shortcut_core.models.loaders.model_paths import EXPORT_PARTS
from shortcut_core.report.cells import as_text, cell
from shortcut_core.report.page import Table
from shortcut_core.runs.results import Result

S = TypeVar("S", bound=RunSettings)
Carving = Callable[[Dataset, DataConfig], Dataset]

_EARLIER_VERSIONS = (1, 2)
_DELETED_METHODS = ("diffusion_plus", "splice")
_AFRESH = "To start a new run, give another --out."
_KEPT_SPLITS = (
    "This run keeps the splits of the earlier release that made it. Near copies, or images of one "
    f"subject, may be in different splits, which inflates the scores. {_AFRESH}"
)


# The folder and its settings


def read_config(folder: Path, precision: str) -> dict[str, Any]:
    """Reads a run's config.json of any version, and fills in what old versions did not record.

    The first folders of version 1 recorded only the flag --mixed_precision. If that was `auto`,
    the run's precision is taken to be `precision`, which is what the current devices would choose.
    """
    config = files.read_json(folder / "config.json")
    config["settings"] = {"encoder_precision": "float32", **_without_deleted_methods(config)}
    if "precision" not in config:
        by_flag = {"on": "bfloat16", "off": "float32", "auto": precision}
        config["precision"] = by_flag[config["settings"]["mixed_precision"]]
    return config


def _without_deleted_methods(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the stored settings without the names of methods that no longer exist."""
    settings = dict(config["settings"])
    for key in {"conditions", "methods"} & settings.keys():
        if set(settings[key]) & set(_DELETED_METHODS):
            settings[key] = [name for name in settings[key] if name not in _DELETED_METHODS]
            if not settings[key]:
                del settings[key]
    return settings


def _earlier_config(folder: Path) -> dict[str, Any] | None:
    """Returns config.json if the folder is a run of version 1 or 2, and None for any other."""
    try:
        config = files.read_json(folder / "config.json")
    except (OSError, ValueError):
        return None
    is_run = isinstance(config, dict) and {"command", "settings", "fingerprints"} <= set(config)
    return config if is_run and config.get("format_version") in _EARLIER_VERSIONS else None


def _earlier_results(folder: Path) -> dict[str, Any] | None:
    """Returns results.json if an earlier release finished the run, and otherwise None."""
    if _earlier_config(folder) is None or not (folder / "results.json").is_file():
        return None
    results = files.read_json(folder / "results.json")
    return results if results["format_version"] in _EARLIER_VERSIONS else None


def _stored_identity(stored: Mapping[str, Any], kind: type[RunSettings]) -> dict[str, Any]:
    """Returns the stored settings that affect results, with defaults for any added since."""
    defaults = kind().identity()
    return {name: stored.get(name, value) for name, value in defaults.items()}


def kept_settings(settings: RunSettings, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """If --out is an earlier release's run, returns its settings that the user has not given.

    Presets and defaults have changed, so the same command would otherwise get other settings.
    """
    config = _earlier_config(Path(settings.out).expanduser()) if settings.out else None
    if config is None or config["command"].endswith(" audit"):
        return {}
    if (config["command"].split()[0], config["settings"]["preset"]) != (
        settings.command,
        settings.preset,
    ):
        return {}
    kind, own_preset = type(settings), Path(settings.preset)
    named = {*chosen, *read_flag_files(kind, [own_preset] if own_preset.is_file() else [])}
    remaining = _without_deleted_methods(config)
    if (
        remaining != config["settings"]
        and not Path(settings.out, "results.json").expanduser().exists()
    ):
        deleted = f"{settings.out} was started with a method that has since been removed"
        if remaining.keys() != config["settings"].keys():
            raise UserError(f"{deleted}, so it cannot resume. It is left as it is. {_AFRESH}")
        say(f"{deleted}. It resumes with its other methods.")
    stored, today = _stored_identity(remaining, kind), settings.identity()
    kept = {name: stored[name] for name in stored.keys() - named - kind.unused}
    if changed := [f"--{n}={as_flag(kept[n])}" for n in sorted(kept) if kept[n] != today[n]]:
        say(f"{settings.out} is from an earlier release, and keeps {' '.join(changed)}. {_AFRESH}")
    return kept


def find_run(
    runs: Path,
    verb: str,
    settings: S,
    dataset: Dataset,
    load: Callable[[Path], Dataset],
    split: Callable[[Dataset, S], Dataset],
) -> tuple[S, Dataset]:
    """Looks in `runs` for an earlier release's run of the same command on the same data.

    A folder's default name depends on its splits, so a run whose splits differ from today's has
    another name, and must be searched for.

    Args:
      runs: The folder that holds runs when there is no --out.
      verb: The command's verb, such as train.
      settings: The settings that the run must have been made with.
      dataset: The data, with today's splits.
      load: Given a run's folder, reads and splits the data as that run did.
      split: Returns the splits whose fingerprint the verb stores.

    Returns:
      The settings, with `out` set to the run's folder, and the data with the run's splits. If
      there is no such run, `settings` and `dataset` unchanged.
    """
    folders = {}
    for folder in sorted(runs.glob(f"{settings.command}-*")):
        config = _earlier_config(folder)
        if (
            config
            and config["command"] == f"{settings.command} {verb}"
            and Path(config["settings"]["dataset"]).stem == Path(settings.dataset).stem
            and _stored_identity(config["settings"], type(settings)) == settings.identity()
        ):
            folders[folder] = config["fingerprints"]["data"]
    if not folders or split(dataset, settings).fingerprint() in folders.values():
        return settings, dataset
    for folder, fingerprint in folders.items():
        former = load(folder)
        if split(former, settings).fingerprint() == fingerprint:
            return dataclasses.replace(settings, out=str(folder)), former
    return settings, dataset


def is_same_model(folder: Path, stored: object, today: object) -> bool:
    """Returns whether an earlier release finished the run with the model of fingerprint `today`.

    Earlier releases stored only the first part of a model's fingerprint, which two models can
    share. That is enough to show a finished run's results again, but not to resume training.
    """
    is_first_part = isinstance(today, str) and today.partition(".")[0] == stored
    return is_first_part and stored_result(folder) is not None


def refusal_hint(config: Mapping[str, Any]) -> str:
    """Returns text to append when an old folder is refused for having other data or model."""
    if config["format_version"] not in _EARLIER_VERSIONS:
        return ""
    return (
        ", or by an earlier release that read the same files differently. It is left as it is, and "
        "any results and models in it still work"
    )


def prepare_folder(folder: Path, command: str) -> None:
    """Moves an old audit aside, or renames version 1's samples. The folder must be locked."""
    config = _earlier_config(folder)
    if config is None or config["command"] != command:
        return
    if command.endswith(" audit"):
        (kept := folder / f"version_{config['format_version']}").mkdir(exist_ok=True)
        for path in sorted(folder.iterdir(), key=lambda path: path.name == "config.json"):
            if path != kept and not path.name.startswith("."):
                path.rename(kept / path.name)
        say(f"The audit that an earlier release made is now in {kept}.")
    elif config["format_version"] == 1 and stored_result(folder) is None:
        _name_samples_after_their_solver(folder / "stages")


def stored_result(folder: Path) -> Result | None:
    """Returns the stored result if an earlier release finished the run, so it is not retrained.

    Returns None for a run of version 1 whose exports have no `.source` file. Those exports lack
    two serving signatures, so the run exports the same weights again.
    """
    if (results := _earlier_results(folder)) is None:
        return None
    exported = all((folder / "models" / name / ".source").is_file() for name in results["models"])
    if results["format_version"] == 1 and not exported:
        return None
    rows = [[name, cell(results, name, "accuracy")] for name in results["models"]]
    lines = [results["finding"], Table("", ["model", "accuracy (%)"], rows).text() if rows else ""]
    lines.append(f"An earlier release finished this run, and it is left as it is. {_AFRESH}")
    for export in sorted(path.parent for path in folder.glob("models/*/.source")):
        if lost := [part for part in EXPORT_PARTS if not (export / part).exists()]:
            lines.append(
                f"{export} has lost its {lost[0]}, which only that release can write again."
            )
    return Result(folder, results, "\n".join(filter(None, lines)))


def grey_ranges_of(folder: Path) -> Mapping[str, Sequence[float]] | None:
    """Returns the black and white levels that an old, finished run gave files of over 8 bits."""
    results = _earlier_results(folder) or {}
    return results.get("data", {}).get("grey_ranges") or None


def stored_grey_ranges(model_folder: Path) -> Mapping[str, Sequence[float]] | None:
    """Returns the black and white levels of RUN/models/NAME. Version 1 had them in results.json."""
    results = model_folder.resolve().parent.with_name("results.json")
    if not results.is_file():
        return None
    return files.read_json(results).get("data", {}).get("grey_ranges") or None


# Stages

_ALWAYS_NAMED = {
    "epochs": 10,
    "min_steps": 0,
    "batch_size": 64,
    "optimizer": "adam",
    "learning_rate": 1e-3,
    "schedule": "constant",
    "augment": [],
}
"""Defaults that version 1 included in a stage's name. Today only changed values are included."""
_NEVER_NAMED = {"scatter": 0.0, "blend": 0.0, "plain": 1.0}
"""Defaults of divine_plus that version 1 left out of its stage's name."""
_DDIM = "ddim2"
"""The solver's part of a sample file's name. Version 1 had one solver, and did not name it."""


def stage_alias(
    folder: Path, stages: Path, precision: str
) -> Callable[[str, tuple[object, ...], int], Path | None]:
    """Returns a function that finds a stage in `stages` under an earlier release's name for it."""
    from shortcut_core.runtime.stages import stage_name  # It loads TensorFlow.

    config = _earlier_config(folder)
    names_precision = precision != "float32" and (config is None or "precision" in config)

    def alias(title: str, inputs: tuple[object, ...], version: int) -> Path | None:
        if config:  # Old runs did not include `curve_images` in an ensemble's name.
            inputs = tuple(v for v in inputs if not (isinstance(v, dict) and "curve_images" in v))
        if config and config["format_version"] == 2:
            path = stages / stage_name(title, *inputs, precision, version)
            return path if path.is_dir() else None
        former: list[Any] = [_former_input(title, value) for value in inputs if value != (1, 1)]
        if config is None and any(isinstance(v, dict) and "keep_best" in v for v in former):
            return None  # Version 1 broke ties between checkpoints differently.
        former += [precision] if names_precision else []
        former += [{"version": version}] if version > 1 else []
        path = stages / stage_name(title, *former)
        return path if path.is_dir() else None

    return alias


def _former_input(title: str, value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == TrainConfig().stage_key().keys():
        return _ALWAYS_NAMED | value["training"]
    if isinstance(value, dict) and title == "divine_plus":
        return {name: own for name, own in value.items() if own != _NEVER_NAMED.get(name)}
    if isinstance(value, tuple):
        return [_former_input(title, item) for item in value]
    if isinstance(value, str):
        return re.sub(rf"(-\d+){_DDIM}(-\d+-\d+)$", r"\1\2", value)
    return value


def _name_samples_after_their_solver(stages: Path) -> None:
    """Adds the solver to the names of version 1's sample files and of their checksums."""
    for path in list(stages.glob("diffusion_to_step_*/*samples-*")):
        path.rename(path.with_name(re.sub(r"(samples-\d+)-", rf"\1{_DDIM}-", path.name)))


# Splits


def carving_of(folder: Path) -> Carving:
    """Returns the function that splits data as the run in `folder` did, for `load_dataset`."""
    config = _earlier_config(folder)
    if config is None:
        return carving.complete
    if config["format_version"] == 1:
        return _split_as_version_1
    return partial(_split_as_listed, folder, config["fingerprints"].get("data"))


def _split_as_listed(
    folder: Path, fingerprint: Mapping[str, Any] | None, dataset: Dataset, settings: DataConfig
) -> Dataset:
    """Reads a finished run's splits from its predictions.csv, which lists the held-out files.

    Returns today's splits if they match the run's `fingerprint`, or if the listed splits do not.
    """
    today, results = carving.complete(dataset, settings), _earlier_results(folder)
    listing = folder / "predictions.csv"
    if not (results and listing.is_file()):
        return today
    if carving.limited(today, settings).fingerprint() == fingerprint:
        return today
    given = {name: split for name, split in dataset.splits.items() if len(split)}
    origins = np.repeat(list(given), [len(split) for split in given.values()])
    # Joining with today's splits copies their `ties` to the images as they were read.
    pool = Split.joined([*given.values(), *today.splits.values()]).take(np.arange(len(origins)))
    if pool.names is None:
        return today
    columns = {n: v for n, v in pool.attributes.items() if n in results["data"]["attributes"]}
    with listing.open(encoding="utf-8", newline="") as file:
        listed = {row["path"]: row["split"] for row in csv.DictReader(file)}
    places = np.array([listed.get(as_text(name), "train") for name in pool.names])
    places[(places == "train") & (origins != "train")] = ""  # These were left out as leaks.
    pool = dataclasses.replace(pool, attributes=columns)
    former = dataclasses.replace(
        dataset,
        splits={name: pool.take(np.flatnonzero(places == name)) for name in SPLITS},
        carved=tuple(results["data"]["carved"]),
        notes=(*dataset.notes, _KEPT_SPLITS),
    )
    is_whole = all(map(len, former.splits.values()))
    is_same = is_whole and carving.limited(former, settings).fingerprint() == fingerprint
    return former if is_same else today


def _split_as_version_1(dataset: Dataset, settings: DataConfig) -> Dataset:
    """Reproduces version 1's splits, which grouped only identical images and --split_by's values.

    They must be recomputed, because an unfinished run stores only a hash of its splits.
    """
    splits = {
        name: _decoded_as_version_1(s, settings) for name, s in dataset.splits.items() if len(s)
    }
    if "train" not in splits:
        return carving.complete(dataset, settings)  # It raises the usual error.
    wanted = column_key(settings.split_by or "")
    columns = [name for name in splits["train"].attributes if column_key(name) == wanted]
    fractions = {"test": settings.test_fraction, "validation": settings.validation_fraction}
    carved = [name for name in fractions if name not in splits]
    for name in carved:
        train, rng = splits["train"], generator(settings.split_seed, name)
        if settings.split_by and columns:
            grouped = _grouped_by(train, columns[0])
            held = carving.held_out_sources(grouped, fractions[name], rng, every_class=False)
        else:
            held = carving.held_out(train.labels, train.digests, fractions[name], rng)
        splits[name] = train.take(np.flatnonzero(held))
        splits["train"] = train.take(np.flatnonzero(~held))
    return dataclasses.replace(
        dataset,
        splits={name: splits[name] for name in SPLITS},
        carved=tuple(name for name in SPLITS if name in (*carved, *dataset.carved)),
        notes=(*dataset.notes, _KEPT_SPLITS),
    )


def _grouped_by(split: Split, column: str) -> Split:
    """Returns the split with one source for images that share their pixels or their value."""
    values = np.array([plain_form(v).casefold() for v in split.attributes[column].astype(str)])
    _, first, value_of = np.unique(values, return_index=True, return_inverse=True)
    known = np.flatnonzero(~np.isin(values, ("", "nan", "na", "n/a", "none", "null")))
    copies = np.unique(split.digests, return_inverse=True)[1]
    sources = linked(copies, np.column_stack([known, first[value_of[known]]]))
    return dataclasses.replace(split, ties=np.column_stack([copies, sources]))


def _decoded_as_version_1(split: Split, settings: DataConfig) -> Split:
    """Decodes large JPEGs again at version 1's scale, which depended on the command.

    The pixels differ from today's by about one grey level. That is enough to change a run's data
    fingerprint, its splits and the names of its stages.
    """
    shape = tuple(split.images.shape[1:])
    least_side = 2 * max(shape[:2]) if settings.photo_size != 64 else None
    if split.names is None or least_side == reading.least_jpeg_side(shape):
        return split

    def decode(path: str, current: np.ndarray) -> np.ndarray:
        with contextlib.suppress(reading.BrokenImage):  # The name may not be a file's path.
            facts = reading.read_facts(path)
            if facts.format == "JPEG" and min(facts.height, facts.width) >= 4 * max(shape[:2]):
                with open(path, "rb") as file:
                    return reading.fit(reading.as_shown(file, {}, least_side), shape)
        return current

    parts = (
        np.stack(list(map(decode, split.names[part], split.images[part])))
        for part in bar(slices(len(split), 64), "Reading as the earlier release did")
    )
    with reading.quiet_decoders():
        return Split.of(hold(parts, settings), split.labels, split.attributes, list(split.names))
