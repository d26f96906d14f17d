"""What earlier releases stored must go on opening, predicting and resuming. See stored_runs.py."""

import dataclasses
import functools
import json
import shutil
import tarfile
from pathlib import Path

import keras
import numpy as np
import pytest

from diffdiv_tf.settings import DiffDivSettings
from released.stored_runs import MANIFEST, RUNS, predictions
from shortcut_core import UserError, from_arrays
from shortcut_core.base.files import read_json
from shortcut_core.base.randomness import generator
from shortcut_core.config import presets
from shortcut_core.config.data import DataConfig
from shortcut_core.data.loading import load_dataset
from shortcut_core.data.splits import carving
from shortcut_core.runs import migrations
from shortcut_core.training import loop
from shortcut_core.training.budget import Budget

TRAINED = [
    (commit, name) for commit in RUNS for name, run in RUNS[commit].items() if run.stopped_in
]
FINISHED = [(commit, name) for commit in RUNS for name in RUNS[commit] if name != "audit"]
# These are found only with --out, since the same call now gives other settings or fingerprints.
NEED_OUT = [("cc45206", "backbone"), ("cc45206", "fix"), ("d333995", "fix_model")]


@pytest.fixture(autouse=True)
def without_estimates(monkeypatch):
    """Skips slow work that reads nothing stored."""
    monkeypatch.setattr(Budget, "check_memory", lambda self: None)
    monkeypatch.setattr(Budget, "say_duration", lambda self: None)


@functools.cache
def archived_files(commit):
    with tarfile.open(Path(__file__).with_name(f"{commit}.tar.xz")) as archive:
        return {m.name: archive.extractfile(m).read() if m.isfile() else None for m in archive}


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Unpacks a commit's archive as the working folder, and gives what `stored.json` holds."""

    def unpack(commit):
        for name, content in archived_files(commit).items():
            if content is None:
                (tmp_path / name).mkdir()
            else:
                (tmp_path / name).write_bytes(content)
        monkeypatch.chdir(tmp_path)
        return read_json(Path("stored.json"))

    return unpack


@pytest.fixture
def trainings(monkeypatch):
    """The title of each stage that takes steps, and whether it had a checkpoint to start from."""
    seen, run_steps = [], loop._run_steps

    def watched(training, stage):
        seen.append((stage.title, stage.has(loop.CHECKPOINT)))
        return run_steps(training, stage)

    monkeypatch.setattr(loop, "_run_steps", watched)
    return seen


def contents(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(folder): path.read_bytes() for path in files}


def assert_predicts(model, stored, tolerance=1e-5):
    for now, before in zip(predictions(model), stored, strict=True):
        assert (now["path"], now["label"]) == (before["path"], before["label"])
        assert float(now["probability"]) == pytest.approx(
            float(before["probability"]), abs=tolerance
        )


def missing_keys(now, before, path=""):
    """The paths in the tree `before` that `now` lacks. Of lists, the first items are compared."""
    if isinstance(before, list) and isinstance(now, list) and before and now:
        return missing_keys(now[0], before[0], f"{path}.0")
    if not (isinstance(before, dict) and isinstance(now, dict)):
        return []
    gone = [f"{path}.{key}" for key in before if key not in now]
    return gone + [
        k for key in before for k in missing_keys(now.get(key), before[key], f"{path}.{key}")
    ]


@pytest.mark.parametrize(("commit", "name"), FINISHED)
def test_the_same_call_finds_a_finished_run_whose_models_predict_as_they_did(
    commit, name, unpack, trainings
):
    stored = unpack(commit)[name]
    folder = Path(stored["folder"])
    before, results = contents(folder), read_json(folder / "results.json")
    result = RUNS[commit][name](**({"out": folder} if (commit, name) in NEED_OUT else {}))
    assert (result.folder, trainings) == (folder, [])
    for model, figures in results["models"].items():
        for measure in {"accuracy", "clean_accuracy", "ensemble_accuracy"} & set(figures):
            assert result.models[model][measure] == figures[measure]
    if commit != "9c4b776":  # That one's exports gain two signatures.
        assert (result.results, contents(folder)) == (results, before)
    for model, predicted in stored["predictions"].items():
        assert_predicts(folder / "models" / model, predicted)


@pytest.mark.parametrize(("commit", "name"), TRAINED)
def test_an_interrupted_run_goes_on_from_its_checkpoint(commit, name, unpack, trainings):
    stored, run, out = unpack(commit)[name], RUNS[commit][name], Path("interrupted", name)
    result = run(out=out)
    assert trainings[0] == (run.stopped_in, True)
    assert_predicts(out / "models" / run.stopped_in, stored["predictions"][run.stopped_in], 1e-3)
    unbroken = read_json(Path(stored["folder"], "results.json"))
    del unbroken["cost"]["seconds"]  # It names only what the last attempt did.
    if name == "fix":  # Version 3 has another record of the repair.
        unbroken = {key: unbroken[key] for key in ("finding", "findings", "data", "cost")}
    assert missing_keys(result.results, unbroken) == []
    assert result.results["data"]["splits"] == unbroken["data"]["splits"]


def test_a_run_keeps_the_settings_that_its_preset_had(unpack, tmp_path, monkeypatch, capsys):
    folder, run = unpack("cc45206")["divine"]["folder"], RUNS["cc45206"]["divine"]
    monkeypatch.setattr(presets, "FLAG_FILES", shutil.copytree(presets.FLAG_FILES, tmp_path / "f"))
    with (tmp_path / "f/divine.smoke.flags").open("a") as preset:
        preset.write("--epochs=7\n")
    assert run(out=folder).results == read_json(Path(folder, "results.json"))
    assert "keeps --epochs=2" in capsys.readouterr().err
    for named in ({"epochs": 7}, {"preset": "cpu"}):
        with pytest.raises(UserError, match="--epochs=2, not"):
            run(out=folder, **named)


@pytest.fixture
def other_splits(monkeypatch):
    """As if this release carved the same data differently."""
    monkeypatch.setattr(carving, "generator", shifted_for_carving)


def shifted_for_carving(*key):
    return generator(*key) if key[0] == "sample" else generator("other", *key)


@pytest.mark.parametrize("with_out", [False, True])
@pytest.mark.parametrize("name", ["fix", "photos"])
def test_a_finished_run_is_found_though_splits_are_now_carved_otherwise(
    name, with_out, unpack, other_splits, trainings, capsys
):
    folder = Path(unpack("d333995")[name]["folder"])
    before = contents(folder)
    result = RUNS["d333995"][name](**({"out": folder} if with_out else {}))
    assert "keeps the splits of the earlier release" in capsys.readouterr().err
    assert (result.folder, trainings, contents(folder)) == (folder, [], before)
    assert result.results == json.loads(before[Path("results.json")])


def test_an_unfinished_run_whose_splits_cannot_be_reproduced_stops_and_loses_nothing(
    unpack, other_splits
):
    unpack("d333995")
    before = contents("interrupted/fix")
    with pytest.raises(UserError, match=r"an earlier release.*left as it is.*another folder"):
        RUNS["d333995"]["fix"](out="interrupted/fix")
    assert contents("interrupted/fix") == before


@pytest.mark.parametrize("commit", ["cc45206", "d333995"])
def test_other_data_is_refused_by_a_stored_run_and_without_out_gets_a_new_folder(commit, unpack):
    folder, run = unpack(commit)["photos"]["folder"], RUNS[commit]["photos"]
    before = contents(folder)
    Path("photos/low/1.jpg").unlink()
    with pytest.raises(UserError, match="different data"):
        run(out=folder)
    assert run().results["format_version"] == 3
    assert contents(folder) == before


def test_a_stored_run_of_another_model_is_refused_and_so_is_one_that_is_unfinished(unpack):
    folder, run = Path(unpack("d333995")["fix_model"]["folder"]), RUNS["d333995"]["fix_model"]
    other = keras.saving.load_model("own.keras")
    other.set_weights([2 * weights for weights in other.get_weights()])
    with pytest.raises(UserError, match="different network"):
        run(model=other, out=folder)
    (folder / "results.json").unlink()
    with pytest.raises(UserError, match=r"different network.*left as it is"):
        run(out=folder)


def test_a_stored_run_says_which_export_is_incomplete(unpack):
    folder = Path(unpack("d333995")["photos"]["folder"])
    (folder / "models/baseline/labels.json").unlink()
    assert "baseline has lost its labels.json" in RUNS["d333995"]["photos"]().summary


def test_a_stored_run_s_splits_can_be_reproduced(unpack):
    folder = Path(unpack("cc45206")["fix"]["folder"])
    config = DataConfig(dataset=MANIFEST)
    former = load_dataset(config, complete=migrations.carving_of(folder))
    assert former.fingerprint() == read_json(folder / "config.json")["fingerprints"]["data"]


@pytest.mark.parametrize(("commit", "version"), [("cc45206", 1), ("d333995", 2)])
def test_an_audit_is_made_anew_and_the_stored_one_is_kept(commit, version, unpack):
    folder = Path(unpack(commit)["audit"]["folder"])
    before = contents(folder)
    result = RUNS[commit]["audit"](out=folder)
    assert contents(folder / f"version_{version}") == before
    assert missing_keys(result.results, json.loads(before[Path("results.json")])) == []


def test_a_new_run_finds_the_stages_in_a_stored_stage_dir(unpack, trainings):
    folder, run = Path(unpack("cc45206")["photos"]["folder"]), RUNS["cc45206"]["photos"]
    data = load_dataset(
        DataConfig(dataset=run.data, image_size=16), complete=migrations.carving_of(folder)
    )
    dataclasses.replace(run, data=data)(out="new", stage_dir=folder / "stages")
    assert trainings == []


@pytest.mark.parametrize(
    ("flag", "precision"), [("on", "bfloat16"), ("off", "float32"), ("auto", "that of the devices")]
)
def test_a_folder_that_records_no_precision_had_that_of_its_flag(flag, precision, unpack):
    path = Path(unpack("9c4b776")["divine"]["folder"], "config.json")
    config = read_json(path)
    config["settings"]["mixed_precision"] = flag
    path.write_text(json.dumps(config))
    assert migrations.read_config(path.parent, "that of the devices")["precision"] == precision


def list_conditions(folder, conditions):
    """Rewrites a DiffDiv run's config.json as if it had been started with these conditions."""
    path = Path(folder, "config.json")
    config = read_json(path)
    config["settings"]["conditions"] = conditions
    path.write_text(json.dumps(config))
    run = RUNS["d333995"]["diffdiv"]
    settings = {name: value for name, value in run.settings.items() if name != "conditions"}
    return dataclasses.replace(run, settings=settings | {"out": folder})


@pytest.mark.parametrize("conditions", [["diffusion", "splice", "diffusion_plus"], ["splice"]])
def test_a_finished_run_of_a_removed_method_still_opens(conditions, unpack):
    folder = Path(unpack("d333995")["diffdiv"]["folder"])
    run, before = list_conditions(folder, conditions), contents(folder)
    assert run().results == read_json(folder / "results.json")
    assert contents(folder) == before


def test_an_unfinished_run_of_a_removed_method_keeps_its_other_methods(unpack, capsys):
    unpack("d333995")
    out = "interrupted/diffdiv"
    list_conditions(out, ["diffusion", "diffusion_plus"])
    kept = migrations.kept_settings(DiffDivSettings(out=out, preset="smoke"), {})
    assert kept["conditions"] == ["diffusion"]
    assert migrations.read_config(Path(out), "float32")["settings"]["conditions"] == ["diffusion"]
    assert "resumes with its other methods" in capsys.readouterr().err


def test_an_unfinished_run_of_only_a_removed_method_is_refused_untouched(unpack):
    unpack("d333995")
    run = list_conditions("interrupted/diffdiv", ["diffusion_plus"])
    before = contents("interrupted/diffdiv")
    with pytest.raises(UserError, match=r"since been removed.*another --out"):
        run()
    assert contents("interrupted/diffdiv") == before


def test_version_1_did_not_give_every_class_a_held_out_subject(unpack):
    """Class 1 has two large subjects. Today's splits hold one of them out, and those did not."""
    folder = Path(unpack("cc45206")["train"]["folder"])
    images = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 1), np.uint8)
    subjects = np.concatenate([np.arange(40) // 2, 20 + np.arange(20) // 10])
    data = from_arrays(images, np.arange(60) // 40, {"patient": subjects})
    config = DataConfig(split_by="patient")
    former, today = migrations.carving_of(folder)(data, config), carving.complete(data, config)
    assert set(former.splits["test"].labels) == {0}
    assert set(today.splits["test"].labels) == {0, 1}
