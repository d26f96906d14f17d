"""`shortcut benchmark`: its tasks, who sees which labels, and its tables."""

import csv
import tarfile

import numpy as np
import pytest
from tinted import QUICK, tinted

import shortcut_tools
from helpers import save_image, shared, slow
from shortcut_core.base.errors import UserError
from shortcut_core.data.dataset import Split
from shortcut_core.methods import registry
from shortcut_core.methods.method import Method
from shortcut_tools.benchmarking.artefacts import ARTEFACTS, plant
from shortcut_tools.benchmarking.runner import agreement, cue_gaps
from shortcut_tools.benchmarking.tables import MEASURES, mean_tables
from shortcut_tools.benchmarking.tasks import all_tasks

SMALL = {name: value for name, value in QUICK.items() if name != "proof_images"}


def noise(rng, side=16):
    return rng.integers(256, size=(side, side, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for style in ("photo", "cartoon"):
        for animal in ("dog", "elephant", "giraffe", "horse"):
            for index in range(116):
                save_image(root / "pacs" / style / animal / f"{index}.png", noise(rng))
    return root


def share(split, attribute, value, label):
    return np.mean(split.attributes[attribute][split.labels == label] == value)


@pytest.mark.parametrize(
    ("task", "attribute", "value", "expected"),
    [
        ("hair_95", "hair", "yes", 0.95),
        ("two_cues", "tint", "yes", 0.95),
        ("pacs_100", "style", "cartoon", 1),
    ],
)
def test_the_cue_goes_with_the_class_in_training_only(pacs, task, attribute, value, expected):
    problem = all_tasks()[task].draw(pacs, 16, 0)
    splits, unbiased = problem.dataset.splits, problem.unbiased.splits["train"]
    shares = [share(splits["train"], attribute, value, label) for label in (0, 1)]
    assert shares == pytest.approx([expected, 1 - expected], abs=0.005)
    for split in (splits["test"], unbiased):
        assert share(split, attribute, value, 0) == pytest.approx(0.5, abs=0.005)
    assert len(unbiased) == len(splits["train"])
    parts = [*splits.values(), *([problem.examples] if expected == 1 else [])]
    digests = np.concatenate([part.digests for part in parts])
    assert len(set(digests)) == len(digests)


@pytest.mark.parametrize("name", ARTEFACTS)
def test_an_artefact_shows_and_depends_only_on_the_image(name):
    image = noise(np.random.default_rng(0), 64)
    once, again = (plant(name, image, 7) for _ in range(2))
    np.testing.assert_array_equal(once, again)
    assert np.mean(once != image) > 0.01


def test_colored_mnist_has_its_share_of_conflicts():
    train = all_tasks()["colored_mnist_5"].draw(shared("mnist"), 28, 0).dataset.splits["train"]
    colors = [
        np.unique(train.attributes["color"][train.labels == n], return_counts=True)
        for n in range(10)
    ]
    assert sum(counts.max() for _, counts in colors) == 5700


def test_waterbirds_in_its_published_layout(tmp_path):
    rng, rows = np.random.default_rng(0), ["img_id,img_filename,y,split,place,place_filename"]
    for index in range(24):
        name = f"001.Black_footed_Albatross/{index}.jpg"
        save_image(tmp_path / "waterbird_complete95" / name, noise(rng))
        rows.append(f"{index},{name},{index % 2},{index % 3},{index // 12},/o/ocean/{index}.jpg")
    (tmp_path / "waterbird_complete95/metadata.csv").write_text("\n".join(rows))
    problem = all_tasks()["waterbirds"].draw(tmp_path, 16, 0)
    assert problem.dataset.classes == ("landbird", "waterbird")
    assert [len(split) for split in problem.dataset.splits.values()] == [8, 8, 8]
    assert share(problem.dataset.splits["train"], *problem.groups, "1", 1) == 0.5


def test_celeba_in_its_published_layout(tmp_path):
    rng, rows = np.random.default_rng(0), ["24", "Blond_Hair Male Oval_Face Young"]
    for index in range(24):
        save_image(tmp_path / "img_align_celeba" / f"{index:06}.jpg", noise(rng))
        blond, male = (1 if index < 6 else -1), (-1) ** index
        rows.append(f"{index:06}.jpg {blond} {male} {(-1) ** (index // 2)} 1")
    (tmp_path / "list_attr_celeba.txt").write_text("\n".join(rows))
    problem = all_tasks()["celeba"].draw(tmp_path, 16, 0)
    faces = Split.joined(list(problem.dataset.splits.values()))
    assert problem.dataset.classes[1] == "blond" and np.bincount(faces.labels).tolist() == [18, 6]
    assert problem.groups == tuple(faces.attributes) == ("male",)


def test_each_entry_sees_its_own_labels_and_never_the_test_split(pacs, tmp_path, monkeypatch):
    seen = []

    def spy(trial):
        splits = trial.dataset.splits
        seen.append((list(splits), list(splits["train"].attributes), len(splits["train"])))
        return trial.fit(registry.BASELINE)

    monkeypatch.setitem(registry.METHODS, "spy", Method("spy", "", spy))
    settings = SMALL | {"epochs": 1, "backbone": "none", "image_size": 16, "seeds": 1}
    settings |= {"tasks": "pacs_95,pacs_100", "methods": "spy,spy+groups,spy+examples"}
    first = shortcut_tools.benchmark(data_dir=pacs, out=tmp_path, **settings)
    both = ["train", "validation"]
    assert seen == [
        (both, [], 374),
        (both, ["style"], 374),
        (both, [], 374),
        (both, ["example"], 394),
    ]
    again = shortcut_tools.benchmark(data_dir=pacs, out=tmp_path, **settings)
    assert len(seen) == 4 and again.results["tasks"] == first.results["tasks"]


@slow
def test_a_users_manifest_is_a_task(tmp_path):
    parts = {"train": tinted(300, 0.98, 0), "test": tinted(120, 0.5, 1)}
    with (tmp_path / "list.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "label", "split", "tint"])
        for split, (images, labels, columns) in parts.items():
            for index, image in enumerate(images):
                save_image(tmp_path / f"{split}{index}.png", image)
                table.writerow(
                    [f"{split}{index}.png", labels[index], split, columns["tint"][index]]
                )
    settings = SMALL | {"methods": "baseline,fix,dfr,unbiased", "seeds": 2, "out": tmp_path / "run"}
    result = shortcut_tools.benchmark(tasks=str(tmp_path / "list.csv"), **settings)
    [task] = result.results["tasks"].values()
    assert list(task["methods"]) == ["baseline", "fix", "dfr"]
    fix, baseline = task["methods"]["fix"], task["methods"]["baseline"]
    assert fix["accuracy"] == pytest.approx(np.mean([seed["accuracy"] for seed in fix["seeds"]]))
    assert fix["worst_group_accuracy"] > baseline["worst_group_accuracy"] + 0.2
    assert "classes and groups" in result.summary


def test_gaps_are_by_cue():
    labels, first, second = np.array(list(np.ndindex(2, 2, 2))).T
    split = Split.of(np.zeros((8, 1, 1, 1), np.uint8), labels, {"first": first, "second": second})
    assert cue_gaps(first, split, ("first", "second")) == {"first": 1, "second": 0}


def test_agreement_does_not_depend_on_the_groups_names():
    assert agreement(np.array([1, 1, 1, 0, 0]), np.array([*"aabbb"])) == 0.8


@pytest.mark.parametrize(("task", "conflicting"), [("blood_reversed_90", 6), ("leaves_100", 0)])
def test_an_expert_task_keeps_its_parts_apart(task, conflicting, tmp_path):
    with tarfile.open(shared(f"{task.split('_')[0]}.tar")) as packed:
        packed.extractall(tmp_path, filter="data")
    problem = all_tasks()[task].draw(tmp_path, 16, 0)
    splits, [attribute] = problem.dataset.splits, problem.groups
    learned = Split.joined([splits["train"], splits["validation"]])
    counts = np.unique(
        [*zip(learned.labels, learned.attributes[attribute], strict=True)],
        axis=0,
        return_counts=True,
    )[1]
    assert len(learned) - np.sort(counts)[-2:].sum() == conflicting
    left_over = 125 if task.startswith("blood") else 200  # The blood cells are few.
    for unlabeled in problem.unlabeled.values():
        assert len(unlabeled) == left_over and not unlabeled.attributes
        assert not np.isin(unlabeled.digests, [*learned.digests, *splits["test"].digests]).any()
    assert conflicting or np.mean(problem.unlabeled["rare"].labels == 0) == 0.2


def test_real_and_planted_tasks_never_share_a_mean():
    def task(kind, value):
        return {"kind": kind, "methods": {"fix": dict.fromkeys(MEASURES, value)}}

    tasks = {"a": task("real", 0.2), "b": task("real", 0.4), "c": task("planted", 0.9)}
    real, planted = mean_tables({"tasks": tasks, "labels": {"fix": "classes"}})
    assert (real.rows[0][2:4], planted.rows[0][2:4]) == (["2", "30.0"], ["1", "90.0"])


@pytest.mark.parametrize(
    "name",
    ["office_mixed_95", pytest.param("utkface_age_100", marks=slow), "pacs_dog_elephant_unnamed"],
)
def test_a_pairing_holds_its_test_images_out(name, tmp_path):
    archive = {"office": "office.tar", "utkface": "utkface-64px.tar.gz", "pacs": "pacs-animals.tar"}
    with tarfile.open(shared(archive[name.split("_")[0]])) as packed:
        packed.extractall(tmp_path, filter="data")
    problem = all_tasks()[name].draw(tmp_path, 16, 0)
    splits, [attribute] = problem.dataset.splits, problem.groups
    learned = np.concatenate([splits["train"].digests, problem.unbiased.splits["train"].digests])
    assert np.isin(splits["test"].digests, learned).mean() < 0.01  # The sets have a few copies.
    assert (
        len({*zip(splits["test"].labels, splits["test"].attributes[attribute], strict=True)}) == 4
    )
    assert (problem.dataset.classes == ("a", "b")) == name.endswith("unnamed")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": "birds"}, "neither a path that exists nor a task"),
        ({"methods": "fix+hints"}, "--methods has no 'fix.hints'"),
        ({}, "Give --data_dir"),
        ({"data_dir": "."}, "holds no task's data"),
        ({"tasks": "bar_resnet18"}, "does not hold BAR"),
    ],
)
def test_mistakes_are_told_before_any_work(tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        shortcut_tools.benchmark(**settings)
    assert not list(tmp_path.iterdir())
