"""DiffDiv over a backbone's features."""

import csv

import numpy as np
import pytest
from tinted import save_backbone, tinted, tinted_data

import shortcut_tools
from diffdiv_tf.feature_diffusion import sample_features
from diffdiv_tf.heads import Labelled, best_member
from helpers import save_image
from shortcut_core import UserError


def test_training_takes_samples_from_one_blob_to_the_data_s_two():
    rng = np.random.default_rng(0)
    points = rng.normal(0, 0.3, (400, 2)) + np.outer(rng.choice([-3, 3], 400), [1, 0])
    between = [
        np.mean(np.abs(sample_features(points, steps, 400, 0)[:, 0]) < 1.5) for steps in (0, 400)
    ]
    assert between[0] > 0.3 and between[1] < 0.12


def test_a_pair_parts_two_cues_that_the_labels_never_do():
    rng = np.random.default_rng(0)

    def features(first, second):
        cues = np.column_stack([first - 0.5, 2 * (second - 0.5), np.zeros((len(first), 6))])
        return 2 * cues + rng.normal(0, 0.3, cues.shape)

    labels, other = np.arange(400) % 2, np.arange(400) // 2 % 2
    mixed = features(labels, other)
    members = Labelled(features(labels, labels), labels, 2).pairs_on(mixed, 0)
    for cue in (labels, other):
        chosen = best_member(members, mixed[:10], cue[:10], np.ones(10))
        assert np.mean(chosen.logits(mixed).argmax(1) == cue) > 0.95


@pytest.fixture
def fix(tmp_path, without_saved_models):
    settings = {"backbone": save_backbone(tmp_path / "pixels.keras"), "input_range": "unit"}
    settings |= {"strategy": "single", "proof_images": 30, "heads_fidelity": 20}
    settings |= {"allow": "color,exposure,background", "unlabeled": tmp_path / "field"}
    return lambda out, **more: shortcut_tools.fix(
        tinted_data(1.0), out=tmp_path / out, **settings | more
    )


def test_fix_asks_for_ten_labels_and_repairs_with_them(fix, tmp_path):
    images, labels, _ = tinted(200, 0.5, 5)
    truth = {
        str(save_image(tmp_path / "field" / f"{index}.png", image)): label
        for index, (image, label) in enumerate(zip(images, labels, strict=True))
    }
    first = fix("first")
    assert "to_label.csv" in first.summary
    with (first.folder / "to_label.csv").open(newline="") as file:
        asked = [row["path"] for row in csv.DictReader(file)]
    assert len(set(asked)) == 10
    filled = tmp_path / "labels.csv"
    filled.write_text("path,label\n" + "".join(f"{path},{truth[path]}\n" for path in asked))
    second = fix("second", examples=filled, repairs="diffdiv_heads")
    before, after = (model["worst_group_accuracy"] for model in second.models.values())
    assert second.results["repair"]["method"] == "diffdiv_heads" and before < 0.2 < 0.7 < after


def test_held_out_images_cannot_serve_as_unlabelled_ones(fix, tmp_path):
    for index, image in enumerate(tinted_data(1.0).splits["test"].images[:30]):
        save_image(tmp_path / "field" / f"{index}.png", image)
    with pytest.raises(UserError, match="has 0 readable images that are no validation or test"):
        fix("run")
