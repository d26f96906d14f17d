"""`fix --deploy` and `--recall`, on small images whose tint mostly gives their class away."""

import json

import keras
import numpy as np
import pytest
from tinted import SIDE, save_backbone, tinted

import shortcut_tools
from helpers import slow
from shortcut_core import UserError, from_arrays
from shortcut_core.encoders.backbone_types import Backbone, BackboneModels
from shortcut_core.methods.distillation import student

CLASSES = ("sound", "<cracked>")


def data(agreeing, count=400):
    return from_arrays(
        *tinted(count, agreeing, 0),
        validation=tinted(100, agreeing, 1),
        test=tinted(200, 0.5, 2),
        classes=CLASSES,
    )


def own_network(path=None):
    images = keras.Input((SIDE, SIDE, 3))
    maps = keras.layers.Conv2D(8, 3, activation="relu")(keras.layers.Rescaling(8, -4)(images))
    model = keras.Model(images, keras.layers.Dense(2)(keras.layers.Flatten()(maps)))
    if path:
        model.save(path)
    return path or model


def pretrained(shape):
    """Stands in for MobileNet. Its features are the grey levels and the mean colour."""

    def build():
        images = keras.Input(shape)
        grey = keras.layers.Conv2D(1, 1, kernel_initializer="ones")(images)
        parts = [keras.layers.Flatten()(grey), keras.layers.GlobalAveragePooling2D()(images)]
        pooled = keras.layers.Concatenate()(parts)
        return BackboneModels(
            keras.Model(images, pooled, name="backbone"), keras.Model(images, [pooled, grey])
        )

    return Backbone("stand_in", "stand_in", shape, build)


@pytest.fixture(scope="module")
def fix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deploy")
    settings = {"backbone": save_backbone(folder / "pixels.keras"), "input_range": "unit"}
    settings |= {"strategy": "single", "proof_images": 30, "groups": "tint"}
    opened = student.open_backbone

    def open_backbone(name, *more, **keywords):
        return pretrained(*more) if name == "stand_in" else opened(name, *more, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(student, "open_backbone", open_backbone)
        yield lambda data, **more: shortcut_tools.fix(data, out=False, **settings | more)


@pytest.fixture(scope="module")
def deployed(fix):
    return fix(data(0.95), deploy="stand_in", recall="<CRACKED>=0.999")


def card_of(result, name):
    return json.loads((result.folder / "models" / name / "model_card.json").read_text())


def test_the_small_model_keeps_the_repair_and_has_its_own_proof(deployed):
    worst = {name: own["worst_group_accuracy"] for name, own in deployed.models.items()}
    assert worst["small"] > max(0.8, worst["baseline"] + 0.05)
    small = deployed.results["small"]
    assert small["proof"]["gain"] > 0 and not small["far_behind"]
    assert (
        deployed.results["use"] == "small" and deployed.model.count_params() == small["parameters"]
    )
    assert "To deploy, use models/small, which is right " in deployed.verdict.text
    assert "models/small has " in deployed.summary
    assert "models/small has " in card_of(deployed, "small")["verdict"]
    assert (deployed.folder / "models" / "small" / "README.md").is_file()


def test_where_every_image_has_the_cue_the_small_model_learns_from_edited_ones(fix):
    result = fix(data(1.0), deploy="stand_in", remove="color", groups=(), sample_images=40)
    worst = {name: own["worst_group_accuracy"] for name, own in result.models.items()}
    assert worst["baseline"] < 0.4 and worst["small"] > 0.8


def test_fine_tuning_moves_a_pretrained_network_and_keeps_the_repair(fix, deployed):
    tuned = fix(data(0.95), deploy="stand_in", deploy_steps=20)
    before, after = (one.load_model("small").get_weights()[0] for one in (deployed, tuned))
    assert 0 < np.abs(after - before).max() < 0.01
    assert tuned.models["small"]["worst_group_accuracy"] > 0.8


def test_with_few_rare_images_the_recall_is_not_promised(deployed):
    record = deployed.results["recall"]["small"]
    counts = sorted(one["images"] for one in record["conditions"])
    assert not record["promised"] and sum(counts) == 250
    wanted = f"{2995 - counts[0]} more '<cracked>' images that have tint 'blue'"
    assert wanted in deployed.summary and wanted in card_of(deployed, "small")["warning"]
    assert "<cracked>" not in (deployed.folder / "report.html").read_text()


def test_predict_applies_the_threshold_whose_cost_was_reported(deployed):
    images, labels, _ = tinted(200, 0.5, 2)
    record = deployed.results["recall"]["small"]
    answers = np.array([one.labels[0] for one in deployed.predict(images)])
    for label, name in enumerate(CLASSES):
        recall = record["class_recall"][name]
        assert np.mean(answers[labels == label] == name) == pytest.approx(recall["with"])
    assert any(one["with"] != one["without"] for one in record["class_recall"].values())


@slow
def test_a_promised_recall_holds_on_new_images_under_each_condition(fix):
    result = fix(data(0.75, 500), recall={"<cracked>": 0.95})
    assert (
        result.results["recall"]["fixed"]["promised"]
        and card_of(result, "fixed")["warning"] is None
    )
    images, labels, columns = tinted(1200, 0.5, 7)
    found = np.array([one.labels[0] == CLASSES[1] for one in result.predict(images)])
    for tint in ("red", "blue"):
        assert found[(labels == 1) & (columns["tint"] == tint)].mean() >= 0.95
    assert found[labels == 0].mean() < 0.5


@slow
def test_a_users_untrained_network_is_taught_with_unlabelled_images_too(fix, tmp_path):
    network, unlabeled = own_network(tmp_path / "own.keras"), tinted(100, 0.5, 5)[0]
    result = fix(
        data(0.95), deploy=network, unlabeled=unlabeled, recall="sound=0.9", deploy_steps=700
    )
    assert result.models["small"]["worst_group_accuracy"] > 0.65
    assert result.results["recall"]["small"]["validation_only"]
    assert "They are unlabeled[" in result.summary


def test_a_users_model_is_taught_though_no_validation_image_can_judge_it(fix):
    model, (images, labels, _) = own_network(), tinted(400, 0.95, 0)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(images / np.float32(255), labels, epochs=3, verbose=0)
    splits = {"validation": tinted(40, 1.0, 1), "test": tinted(200, 0.5, 2)}
    settings = {"allow": "color", "batch_size": 32, "sample_images": 40}  # No swap is made.
    result = fix(from_arrays(*tinted(400, 0.95, 0), **splits), model=model, **settings)
    before, after = (result.models[name]["worst_group_accuracy"] for name in ("baseline", "fixed"))
    repair = result.results["repair"]
    assert repair["search"]["chosen"][0]["score"] <= repair["search"]["plain"]["score"] + 0.01
    assert repair["method"] == "distillation" and before < 0.4 < 0.7 < after


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"recall": "0.95"}, "such as --recall=defective=0.95"),
        ({"recall": "sound=95"}, "below 1"),
        ({"recall": "sound=nan"}, "below 1"),
        ({"recall": "dented=0.9"}, "'dented', which is not one of the classes"),
        ({"deploy_steps": 5}, "needs --deploy"),
        ({"deploy": "missing.keras"}, "--deploy=missing.keras cannot be used"),
    ],
)
def test_a_mistake_is_refused_before_any_training(fix, settings, message):
    with pytest.raises(UserError, match=message):
        fix(data(0.95, 40), **settings)
