import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diffdiv_tf import DiffDivSettings, evaluation
from diffdiv_tf.cues import UNUSED, cut
from diffdiv_tf.fidelity import best_fidelity
from diffdiv_tf.selection import select_as_in_paper, select_by_examples
from diffdiv_tf.wcst import split_by_cues
from helpers import shared, slow
from shortcut_core import UserError, from_arrays
from shortcut_core.data.loading import load_dataset


def task_of(data=None, **settings):
    settings = DiffDivSettings(**settings)
    return split_by_cues(load_dataset(settings, data), settings)


def with_copies(seed):
    rng = np.random.default_rng(seed)
    images = rng.integers(256, size=(900, 4, 4, 1), dtype=np.uint8)
    attributes = {
        "kind": rng.choice(["a", "b", "rare"], 900, p=[0.6, 0.35, 0.05]),
        "size": rng.random(900),
    }
    same = rng.integers(900, size=300)
    attributes = {name: np.append(values, values[same]) for name, values in attributes.items()}
    attributes["size"][-50:] = 1 - attributes["size"][-50:]
    return from_arrays(
        np.concatenate([images, images[same]]), rng.integers(2, size=1200), attributes
    )


def assert_balanced_and_disjoint(task):
    splits, cues = task.splits, task.cues
    parts = [splits["train"], splits["validation"], cues.selection.split, cues.test.split, cues.ood]
    digests = np.concatenate([part.digests for part in parts])
    assert len(set(digests)) == len(digests)
    assert not set(cues.oracle.split.digests) & set(cues.test.split.digests)
    assert len(set(np.bincount(splits["train"].labels))) == 1
    classes = len(task.classes)
    for cue in range(len(cues.names)):
        follower = np.eye(classes)[cues.test.cue_labels[:, cue]][:, None]
        expected = np.where(np.arange(len(cues.names)) == cue, 1, 1 / classes)
        np.testing.assert_allclose(evaluation.cue_accuracies(follower, cues.test)[0], expected)


@given(st.integers(0, 99))
def test_splits_are_balanced_and_disjoint_with_duplicates_among_the_images(seed):
    task = task_of(with_copies(seed), cues="Kind,size", cue_classes=2)
    assert_balanced_and_disjoint(task)
    for split in (task.splits["train"], task.splits["validation"]):
        assert (split.attributes["kind"] == np.array(["a", "b"])[split.labels]).all()
        sizes = split.attributes["size"]
        assert sizes[split.labels == 0].max() < sizes[split.labels == 1].min()


def test_sprites_train_on_the_diagonal_and_white_stays_off_it():
    task = task_of(image_size=32, max_train_images=300)
    assert_balanced_and_disjoint(task)
    train = task.splits["train"]
    assert all((values == train.labels).all() for values in train.attributes.values())
    assert (train.images[:].sum((1, 2)).argmax(1) == train.labels).all()
    ood = np.stack(list(task.cues.ood.attributes.values()), 1)
    assert (ood != ood[:, :1]).any(1).all() and 3 in ood[:, 0]


@slow
def test_real_utkface_gives_about_the_paper_s_training_set(tmp_path):
    with tarfile.open(shared("utkface-64px.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    task = task_of(dataset="utkface", data_dir=tmp_path, image_size=16)
    assert_balanced_and_disjoint(task)
    assert len(task.splits["train"]) == pytest.approx(1634, rel=0.06)
    assert len(task.skipped) == 3


def test_cutting_attributes():
    assert cut(np.array(["10", "9", "", "100", "2"]), 2).tolist() == [1, 0, UNUSED, 1, 0]
    assert cut(np.array(list("ccbaaa")), 2).tolist() == [1, 1, UNUSED, 0, 0, 0]
    assert cut(np.array([1] * 9 + [2, 3]), 3).tolist() == [0] * 9 + [1, 2]


def test_a_missing_combination_is_named():
    data = with_copies(0)
    twins = {"a": np.arange(1200) % 2, "b": np.arange(1200) % 2}
    with pytest.raises(UserError, match="a class 0, b class 1"):
        task_of(from_arrays(data.splits["train"].images, twins["a"], twins), cues="a,b")


def test_a_member_at_chance_flatters_the_paper_s_share_and_not_ours():
    cue_split = task_of(with_copies(0), cues="kind,size", cue_classes=2).cues.test
    kind, size = cue_split.cue_labels.T
    barely = np.where(np.arange(len(size)) % 20 == 0, size, 0)
    logits = np.eye(2)[np.stack([kind, size, barely, size], 1)]
    chosen_on = np.array([[1, 0], [0, 0], [0, 1], [0, 0]])
    metrics = evaluation.cue_metrics(
        ["kind", "size"], logits, cue_split, chosen_on, np.array([1, 1, 1, 0.5]), 0
    )
    assert metrics["cue_share"] == {"kind": 0.25, "size": 0.75}
    assert (metrics["averted_share"], metrics["members_above_chance"]) == (0.25, 1)
    assert metrics["best_cue_accuracy"]["size"] < 0.6  # Chosen elsewhere, so not the best here.


def test_disagreement_counts_pairs():
    votes = np.array([[0, 0, 0], [0, 0, 1], [0, 1, 2]])
    np.testing.assert_allclose(evaluation.disagreement_rate(np.eye(3)[votes]), [0, 2 / 3, 1])


def test_the_most_diverse_fidelity_wins_only_if_it_is_accurate():
    keys = ("fidelity", "validation_accuracy", "pool_disagreement")
    rows = [
        dict(zip(keys, row, strict=True)) for row in [(1, 0.7, 0.9), (2, 0.95, 0.4), (3, 0.99, 0.1)]
    ]
    assert [best_fidelity(rows, floor)[0] for floor in (0.5, 0.9, 1)] == [1, 2, 3]


def test_selection():
    averted, validation = np.array([False, True, False, False]), np.array([0.9, 0.5, 0.99, 0.8])
    assert select_as_in_paper(averted, validation, 2) == [1, 2]
    assert select_as_in_paper(~averted, validation, 1) == [0, 2, 3]
    logits = np.array([[[0, 9], [1, 0], [3, 0]], [[0, 9], [0, 1], [0, 3]]])
    assert select_by_examples(logits, np.array([0, 1]), 1) == [2]


def test_no_patient_is_both_trained_on_and_scored():
    """Each of 150 patients has six images, on and off the diagonal."""
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(900, 4, 4, 1), dtype=np.uint8)
    attributes = {"patient_id": np.arange(900) // 6, "side": rng.integers(2, size=900)}
    task = task_of(from_arrays(images, np.arange(900) // 6 % 2, attributes), cues="label,side")
    trained = set(task.splits["train"].attributes["patient_id"])
    for split in (task.splits["validation"], task.cues.selection.split, task.cues.test.split):
        assert len(split) >= 20 and not trained & set(split.attributes["patient_id"])
