"""DiffDiv over a backbone's features."""

import numpy as np
from tinted import save_backbone, tinted, tinted_data

import shortcut_tools
from diffdiv_tf.feature_diffusion import sample_features
from diffdiv_tf.heads import LabelledFeatures, best_member
from helpers import save_image, slow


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
    members = LabelledFeatures(features(labels, labels), labels, 2).pairs_on(mixed, 0)
    for cue in (labels, other):
        chosen = best_member(members, mixed[:10], cue[:10], np.ones(10))
        assert np.mean(chosen.logits(mixed).argmax(1) == cue) > 0.95


@slow
def test_given_labels_a_member_that_disagrees_can_win_in_fix(tmp_path):
    images, labels, _ = tinted(200, 0.5, 5)
    for index, image in enumerate(images):
        save_image(tmp_path / "field" / f"{index}.png", image)
    settings = {"backbone": save_backbone(tmp_path / "pixels.keras"), "input_range": "unit"}
    settings |= {"strategy": "single", "proof_images": 30, "heads_fidelity": 20}
    settings |= {"unlabeled": tmp_path / "field", "repairs": "diffdiv_heads"}
    examples = images[:30], labels[:30]
    result = shortcut_tools.fix(tinted_data(1.0), None, examples, out=tmp_path / "run", **settings)
    before, after = (model["worst_group_accuracy"] for model in result.models.values())
    assert result.results["repair"]["method"] == "diffdiv_heads" and before < 0.2 < 0.7 < after
