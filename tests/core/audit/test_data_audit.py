import dataclasses

import numpy as np
import pytest
from PIL import Image
from scenes import (
    ARTEFACTS,
    CLASSES,
    PlainFeatures,
    dataset_of,
    mark_match,
    planted,
    positions,
    scenes,
    write_folders,
)

from helpers import slow
from shortcut_core import from_arrays
from shortcut_core.audit.data import audit_data
from shortcut_core.audit.outcome import Audit
from shortcut_core.base.rows import ComputedRows
from shortcut_core.config.data import DataConfig
from shortcut_core.cues.cue import Measure, Precedence, Reading
from shortcut_core.cues.registry import CUES
from shortcut_core.data.loading import load_dataset


def loaded(dataset):
    return load_dataset(DataConfig(), dataset)


def found(audit):
    return [finding for finding in audit.findings if finding.status == "found"]


@pytest.mark.parametrize("cue", ARTEFACTS)
def test_a_planted_artefact_comes_first_with_its_class_and_examples(cue):
    images, labels, bears = planted(cue)
    cues = [name for name in CUES if name != "framing"]  # Mean colors cannot measure that.
    first = audit_data(dataset_of(images, labels), PlainFeatures(), cues=cues).findings[0]
    assert (first.cue, first.status, first.classes) == (cue, "found", ("marked",))
    assert first.interval[0] <= 0.9 <= first.interval[1]
    assert len(first.examples) == 8 and bears[positions(first)].all()


@pytest.mark.parametrize(("seed", "counts"), [(0, (60, 60)), (1, (105, 15)), (2, (40, 40, 40))])
def test_classes_that_differ_in_nothing_give_no_finding(seed, counts):
    images, labels, _ = planted(None, counts, seed=seed)
    data = dataset_of(images, labels, classes=("a", "b", "c")[: len(counts)])
    audit = audit_data(data, PlainFeatures())
    assert found(audit) == []
    assert {finding.cue for finding in audit.findings} == {*CUES, "duplicates"}


@slow
@pytest.mark.parametrize("cue", ["frame", "region", "overlay"])
def test_an_artefact_that_both_classes_share_is_no_shortcut(cue):
    images, _, _ = planted(cue, (120,), share=0.5)
    assert found(audit_data(dataset_of(images, np.arange(120) % 2), None)) == []


def test_a_border_explains_the_darkness_that_it_causes():
    images, labels, _ = planted("frame")
    audit = audit_data(dataset_of(images, labels), None, cues=["frame", "exposure"])
    assert [(f.cue, f.explained_by, f.classes) for f in found(audit)] == [
        ("frame", None, ("marked",)),
        ("exposure", "frame", ("marked",)),
    ]


def test_artefacts_in_two_classes_are_two_causes():
    images, labels, _ = planted("region", (40, 40, 40))
    images[40:76] = images[40:76] * 0.6
    data = dataset_of(images, labels, classes=("a", "b", "c"))
    audit = audit_data(data, None, cues=["region", "exposure"])
    causes = {(f.cue, f.classes[0]) for f in found(audit) if f.explained_by is None}
    assert causes == {("region", "a"), ("exposure", "b")}


def test_the_strength_does_not_depend_on_the_sizes_of_the_classes():
    images, labels, _ = planted("frame", (15, 105), share=1)
    first = audit_data(dataset_of(images, labels), None, cues=["frame"]).findings[0]
    assert (first.status, first.strength, first.classes) == ("found", 1, ("marked",))


def test_a_small_but_significant_difference_is_not_found():
    labels = np.arange(6000) % 2
    site = np.where(np.arange(6000) // 2 % 100 < 50 + 8 * labels, "north", "south")
    images = np.random.default_rng(0).integers(256, size=(6000, 4, 4, 1), dtype=np.uint8)
    audit = audit_data(dataset_of(images, labels, {"site": site}), None, cues=["attribute"])
    [finding] = audit.findings
    assert finding.interval[0] > 0 and finding.status == "clear"


def test_too_few_images_are_never_clear():
    images, labels, _ = planted("frame", (6, 6))
    audit = audit_data(dataset_of(images, labels), PlainFeatures())
    assert {f.status for f in audit.findings if f.cue != "duplicates"} == {"not_checked"}


def test_a_class_too_small_to_check_is_named():
    images, labels, _ = planted(None, (58, 58, 4))
    audit = audit_data(dataset_of(images, labels, classes=("a", "b", "c")), None, cues=["color"])
    assert [(f.status, f.classes) for f in audit.findings] == [
        ("clear", ()),
        ("not_checked", ("c",)),
    ]


def test_what_the_data_lacks_is_not_checked():
    images, labels, _ = planted(None)
    cues = ["file", "color", "concept", "attribute"]
    audit = audit_data(dataset_of(images[..., :1], labels), None, cues=cues)
    assert {f.cue: f.status for f in audit.findings} == dict.fromkeys(cues, "not_checked")


def test_blank_images_break_no_check():
    images, labels, _ = planted(None, (15, 15))
    images[:] = np.linspace(0, 255, 30).astype(np.uint8).reshape(15, 2).T.reshape(-1, 1, 1, 1)
    with np.errstate(divide="raise", invalid="raise"):
        assert found(audit_data(dataset_of(images, labels), PlainFeatures())) == []


def test_a_recurring_patch_is_found_and_boxed():
    images, labels, _ = planted(None)
    places = np.random.default_rng(0).integers(36, size=(54, 2))
    for image, (top, left) in zip(images, places, strict=False):
        image[top : top + 12, left : left + 12] = (255, 0, 255)
    audit = audit_data(dataset_of(images, labels), PlainFeatures(), cues=["concept"])
    detection = audit.detections[0]
    assert (detection.finding.status, detection.finding.classes) == ("found", ("marked",))
    boxes = detection.reading.boxes[detection.shown]
    assert np.abs(boxes[:, :2] - places[detection.shown]).max() <= 6


@pytest.mark.parametrize(
    ("saving", "words"),
    [("format", "BMP"), ("camera", "Acme"), ("name", "scan_#"), ("size", "pixel")],
)
def test_the_marks_of_a_source_are_read_from_every_file(tmp_path, saving, words):
    images, labels, _ = planted(None, (40, 40))
    write_folders(tmp_path, images, labels)
    exif = Image.Exif()
    exif[271] = "Acme"
    for path in sorted((tmp_path / "marked").iterdir())[:32]:
        image = Image.open(path).copy()
        if saving == "name":
            path.rename(path.with_name(f"scan_{path.name}"))
        elif saving == "size":
            image.resize((60, 60)).save(path)
        else:
            image.save(path, **({"exif": exif} if saving == "camera" else {"format": "BMP"}))
    dataset = load_dataset(DataConfig(dataset=str(tmp_path), image_size=48))
    [first] = audit_data(dataset, None, cues=["file"], images=40).findings
    assert (first.status, first.strength, first.classes) == ("found", 0.8, ("marked",))
    assert words in first.sentence
    assert first.headline == "'marked' comes from another source than the rest"


def test_noise_is_measured_before_resizing_hides_it(tmp_path):
    images, labels, _ = planted(None, (30, 30))
    large = images.repeat(4, 1).repeat(4, 2).astype(int)
    large[:30] += 6 * (-1) ** np.add.outer(np.arange(192), np.arange(192))[..., None]
    write_folders(tmp_path, np.clip(large, 0, 255), labels)
    dataset = load_dataset(DataConfig(dataset=str(tmp_path), image_size=24))
    assert audit_data(dataset, None, cues=["quality"]).findings[0].status == "found"


def test_copies_are_found_across_the_users_splits_and_across_classes():
    images, labels, _ = planted(None)
    test = np.concatenate([images[:10, :, ::-1], scenes(30, seed=5)])
    images[60:70] = images[20:30]
    data = loaded(dataset_of(images, labels, test=(test, np.zeros(40))))
    across_splits, across_classes = audit_data(data, None, cues=["duplicates"]).findings
    assert (across_splits.status, across_splits.strength) == ("found", 10 / 40)
    assert (across_classes.status, across_classes.strength) == ("found", 20 / 160)


def test_copies_between_carved_splits_are_not_called_clear(tmp_path):
    write_folders(tmp_path, *planted(None, (15, 15))[:2])
    audit = audit_data(load_dataset(DataConfig(dataset=str(tmp_path))), None, cues=["duplicates"])
    assert [finding.status for finding in audit.findings] == ["clear", "not_checked"]
    assert len(audit.pool) == 30


def test_columns_are_judged_by_value_and_by_order():
    images, labels, _ = planted(None)
    attributes = {
        "site": np.where(np.arange(120) < 45, "north", "south"),
        "date": np.datetime64("2020-01-01") + np.arange(120),
        "shift": np.arange(120) % 3,
    }
    audit = audit_data(dataset_of(images, labels, attributes), None, cues=["attribute"])
    strengths = {d.reading.column: d.finding.strength for d in audit.detections}
    assert strengths == {"date": pytest.approx(1, abs=0.05), "site": 0.75}


def test_many_images_of_a_patient_are_no_more_evidence_than_one():
    images, labels, _ = planted(None, (240, 240), seed=3)
    patient = np.arange(480) // 20
    images[(patient < 8) | (patient >= 20)] //= 2  # 8 of 12 patients, against 4 of 12.
    assert found(audit_data(dataset_of(images, labels), None, cues=["exposure"]))
    data = loaded(dataset_of(images, labels, {"patient_id": patient}))
    assert not found(audit_data(data, None, cues=["exposure"]))


def test_a_repair_can_audit_without_reading_the_test_split():
    images, labels, bears = planted("overlay")
    data = dataset_of(images, labels, test=(images[:4], labels[:4]))
    unread = ComputedRows(images[:4].shape, lambda _: pytest.fail("the test split was read"))
    data.splits["test"] = dataclasses.replace(data.splits["test"], images=unread)
    audit = audit_data(data, None, only=["train"], cues=["overlay", "duplicates"], images=100)
    detection = audit.detections[0]
    carriers = audit.for_pool(detection, detection.carriers[:, None], len(audit.pool))[:][:, 0]
    assert np.isnan(carriers).sum() == 20
    assert np.mean(carriers[audit.sampled] == bears[audit.sampled]) > 0.97
    clean = images[60:80]
    assert mark_match(clean).max() < 0.5
    assert mark_match(detection.swap(clean, images[:20], np.random.default_rng(0))).min() > 0.8
    assert audit.classes == CLASSES


@slow
@pytest.mark.parametrize(("name", "causes"), [("mnist_5k", []), ("colored_digits", ["color"])])
def test_the_strokes_of_digits_are_not_blamed_as_marks(name, causes):
    pytest.importorskip("mlxtend", reason="needs the demo extra")
    digits = load_dataset(DataConfig(dataset=name))
    cues = ["color", "region", "overlay"]
    audit = audit_data(digits, None, only=["train"], cues=cues, images=600)
    assert [finding.cue for finding in found(audit) if finding.explained_by is None] == causes


def test_a_few_noisy_images_do_not_make_the_ordinary_class_the_carrier(monkeypatch):
    noise = np.r_[np.linspace(4, 8, 60), np.linspace(0, 2, 56), np.full(4, 12)]
    measures = (Measure("noise", "are noisier", "are smoother", usual=1.0),)
    reading = Reading(measures, noise[:, None], Precedence.QUALITY)
    cue = dataclasses.replace(CUES["quality"], measure=lambda evidence: [reading])
    monkeypatch.setitem(CUES, "quality", cue)
    [finding] = audit_data(dataset_of(*planted(None)[:2]), None, cues=["quality"]).findings
    assert finding.sentence.startswith("Images of 'marked' are noisier")


def test_near_copies_are_sampled_once():
    images = scenes(60)
    data = loaded(from_arrays(np.concatenate([images, images + 1]), np.arange(120) % 2))
    assert len(audit_data(data, None, cues=["color"], images=0).sampled) == 60


def test_each_figure_is_of_what_its_clause_names(tmp_path):
    """Half of a class ends in .jpeg and the other half has another name. Both together tell it."""
    write_folders(tmp_path, *planted(None, (50, 50))[:2])
    for index, path in enumerate(sorted((tmp_path / "marked").iterdir())):
        path.rename(
            path.with_name(f"{index}.jpeg" if index < 26 else f"{'ab'[index % 2]}{index}.png")
        )
    dataset = load_dataset(DataConfig(dataset=str(tmp_path)))
    [first] = found(audit_data(dataset, None, cues=["file"]))
    named, together = first.sentence.split("A classifier")
    assert "end in '.jpeg': this is true of 52% of them, and 0% of the other images" in named
    assert "together" in together and "100% of them" in together
    assert all(path.endswith(".jpeg") for path in first.examples)


def test_an_audit_of_copies_alone_does_not_blame_too_few_images():
    data = loaded(dataset_of(*planted(None)[:2]))
    verdict = Audit(audit_data(data, None, cues=["duplicates"])).verdict
    assert verdict == "The checks that could run found no leak."


def test_the_verdict_names_a_class_that_was_not_checked():
    images, labels, _ = planted(None, (58, 58, 4))
    audit = audit_data(dataset_of(images, labels, classes=("a", "b", "c")), None, cues=["color"])
    assert Audit(audit).verdict.endswith("there are too few images to check 'c'.")
