import re
import zlib

import numpy as np
import pytest
from scenes import ARTEFACTS, Scorer, dataset_of, positions, scenes

from shortcut_core.audit import kind_causes
from shortcut_core.audit.data import audit_data
from shortcut_core.audit.model import audit_model, images_to_edit
from shortcut_core.audit.outcome import Audit
from shortcut_core.audit.report.page import render_page
from shortcut_core.cues.places import place_of
from shortcut_core.methods.fix.settings import RepairConfig
from shortcut_tools.auditing.table import image_table

LABELS = np.repeat([0, 1], 100)
KIND_ROW, CLASS_ROW = 20, 28


def write(images, row, bits):
    """A bit is the order of two pixels, which no swap of tones or borders changes."""
    images[:, row, 23:25] = np.where(bits[:, None], [220, 30], [30, 220])[..., None]


def read(images, row):
    return images[:, row, 23, 0] > images[:, row, 24, 0]


def has_border(images):
    return images[:, 0].max((1, 2)) < 10


class Features:
    """Noise, with a long axis for the kind and a short one for the class."""

    def __init__(self, kind_of=lambda images: read(images, KIND_ROW)):
        self.kind_of = kind_of

    def pooled(self, images):
        images = images[:]
        seeds = [zlib.crc32(image.tobytes()) for image in images]
        features = np.array([np.random.default_rng(seed).normal(size=32) for seed in seeds])
        features[:, 0] += 12 * self.kind_of(images)
        features[:, 1] += 3 * read(images, CLASS_ROW)
        return features.astype(np.float32)


def pictures(share=0.92, artefact=None, seed=0):
    """Images, and which are of the kind that `share` of the first class has."""
    images, first = scenes(200, seed), (np.arange(200) % 100 < 100 * share) == (LABELS == 0)
    for index in np.flatnonzero(first) if artefact else ():
        images[index] = ARTEFACTS[artefact](images[index].astype(float), None)
    write(images, KIND_ROW, first)
    write(images, CLASS_ROW, LABELS == 0)
    return images, first


def audited(images, /, labels=LABELS, cues=(), features=None, attributes=None, **others):
    data = dataset_of(images, labels, attributes)
    return audit_data(data, features or Features(), cues=["cluster", *cues], **others)


def causes(audit):
    return [(f.cue, f.explained_by) for f in audit.findings if f.status == "found"]


def test_kinds_that_go_with_the_class_are_found_with_their_counts():
    audit = audited(pictures()[0])
    [finding] = audit.findings
    assert finding.counts == {"marked": [92, 8], "plain": [8, 92]}
    assert (finding.status, finding.strength, finding.sentence) == (
        "found",
        0.84,
        "Your images are of two kinds, and the kind predicts the class: 92% of 'marked' are of "
        "the first kind, against 8% of 'plain'.",
    )
    assert Audit(audit).verdict == finding.sentence


def test_kinds_that_both_classes_share_are_clear():
    assert audited(pictures(0.5)[0]).findings[0].status == "clear"


def test_a_kind_that_a_whole_class_shares_cannot_be_checked():
    [finding] = audited(pictures(1.0)[0]).findings
    assert finding.status == "not_checked" and "a whole class shares" in finding.sentence


def test_wrong_labels_are_shown_and_are_no_shortcut():
    images, wrong = pictures(1.0)[0], np.arange(200) % 100 < 6
    audit = audited(images, LABELS ^ wrong)
    [finding] = audit.findings
    assert finding.status == "not_checked"
    assert finding.mislabelled == tuple(f"train[{index}]" for index in np.flatnonzero(wrong))
    page = render_page(Audit(audit), dataset_of(images, LABELS ^ wrong), ["fix"], [])
    assert (
        "Images that look mislabelled: 12" in page and "Labelled plain, looks like marked" in page
    )
    assert image_table(audit, None)["looks_mislabelled"].tolist() == wrong.tolist()


def test_images_beyond_the_sample_get_a_kind_too():
    images, first = pictures()
    audit = audited(images, images=160)
    table = image_table(audit, None)
    assert table["kind"].tolist() == np.where(first, 1, 2).tolist()
    assert table["has_cluster"].tolist() == first.tolist()
    assert first[positions(audit.findings[0])].all()


def test_what_only_comes_with_the_kinds_is_folded_and_describes_them():
    images, _ = pictures(artefact="exposure")
    audit = audited(images, cues=["exposure"])
    assert causes(audit) == [("cluster", None), ("exposure", "cluster")]
    assert re.search(r"\. Images of the (first|second) kind \w+", audit.findings[0].sentence)
    page = render_page(Audit(audit), dataset_of(images, LABELS), ["fix"], [])
    assert "plain&#39; of the first kind: 8 of 100 images (8%)" in page
    assert 'value="cluster">' in page and " checked>" not in page


def test_a_border_that_makes_the_kinds_is_their_cause():
    images, _ = pictures(artefact="frame")
    audit = audited(images, cues=["frame", "exposure"], features=Features(has_border))
    assert causes(audit) == [("frame", None), ("exposure", "frame"), ("cluster", "frame")]


def test_a_mark_that_follows_the_class_and_not_the_kind_is_another_cause():
    images, _ = pictures()
    for image in images[:100]:
        ARTEFACTS["region"](image, None)
    audit = audited(images, cues=["region"])
    assert sorted(causes(audit)) == [("cluster", None), ("region", None)]
    page = render_page(Audit(audit), dataset_of(images, LABELS), ["fix"], [])
    assert 'value="region">' in page and " checked>" not in page


def test_a_column_that_sorts_the_images_alike_names_the_finding():
    images, first = pictures(artefact="exposure")
    audit = audited(images, cues=["exposure", "attribute"], attributes={"site": first.astype(str)})
    assert causes(audit) == [
        ("attribute", None),
        ("cluster", "attribute"),
        ("exposure", "attribute"),
    ]
    assert "the column 'site' predicts the class" in Audit(audit).verdict


def test_a_second_audit_swaps_nothing(workspace, monkeypatch):
    images, stage = pictures(artefact="frame")[0], workspace.stage("audit")
    first = audited(images, cues=["frame"], stage=stage)
    monkeypatch.setattr(kind_causes, "_moves", lambda *_: pytest.fail("it swapped again"))
    assert audited(images, cues=["frame"], stage=stage).findings == first.findings


@pytest.mark.parametrize(("row", "status"), [(KIND_ROW, "found"), (CLASS_ROW, "clear")])
def test_a_model_is_tested_on_real_images_of_each_kind(row, status):
    data = dataset_of(pictures()[0], LABELS, test=(pictures(0.5, seed=1)[0], LABELS))
    audit = audit_data(data, Features(), cues=["cluster"])
    model = Scorer(lambda images: read(images, row) - 0.5)
    [finding] = audit_model(model, audit, images_to_edit(data), cues=["cluster"]).findings
    assert finding.status == status and "is of the first kind" in finding.sentence


@pytest.mark.parametrize("flag", ["remove", "allow"])
def test_fix_takes_its_name(flag):
    assert getattr(RepairConfig(**{flag: "cluster"}), flag) == ("cluster",)


@pytest.mark.parametrize(
    ("parts", "place"),
    [
        ([np.s_[27:33, 27:33]], "at the centre"),
        ([np.s_[:6, :6], np.s_[-6:, -6:]], "at the top left and the bottom right"),
        ([np.s_[:6, :6], np.s_[:6, -6:], np.s_[-6:, :6], np.s_[-6:, -6:]], "in the four corners"),
        ([np.s_[15:17], np.s_[43:45]], "along several lines"),
        ([np.s_[55:58]], "along a line at the bottom"),
    ],
)
def test_a_mark_is_said_to_be_where_it_is(parts, place):
    mask = np.zeros((60, 60), bool)
    for part in parts:
        mask[part] = True
    assert place_of(mask) == place
