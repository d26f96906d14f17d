"""Masks of the subject, and the cues that tell it from its surroundings."""

import numpy as np
from scenes import CLASSES, SIDE, PlainFeatures, Scorer, dataset_of
from scipy import ndimage
from stand_in_language import Language, blank

from shortcut_core.audit.data import audit_data
from shortcut_core.audit.model import audit_model, images_to_edit
from shortcut_core.audit.outcome import Audit
from shortcut_core.encoders.masks import SubjectMasks, otsu_threshold
from shortcut_core.encoders.phrasebook import Phrasebook

LABELS = np.repeat([0, 1], 50)


def subjects(seed=0, grounds=(0, 0), reach=6, sizes=(1, 1), hues=(40, 190)):
    """A rough red or yellow disc on a smooth ground, and its mask. It may reach the edge."""
    rng, images, masks = np.random.default_rng(seed), [], []
    for label in LABELS:
        rows, columns = np.mgrid[:SIDE, :SIDE] - SIDE / 2 + rng.uniform(-reach, reach, (2, 1, 1))
        masks.append(np.hypot(rows, columns) < sizes[label] * rng.uniform(11, 14))
        ground = rng.uniform(60, 110, 3) + np.array([0, 0, grounds[label]])
        disc = np.array([220, hues[label], 40]) + rng.normal(0, 25, (SIDE, SIDE, 1))
        ground = ground + ndimage.gaussian_filter(rng.normal(0, 30, (SIDE, SIDE, 1)), 2)
        images.append(np.where(masks[-1][..., None], disc, ground))
    return blank(np.clip(images, 0, 255).astype(np.uint8)), np.array(masks)


def audited(data, *cues):
    return audit_data(data, PlainFeatures(), words=Phrasebook(Language(), CLASSES), cues=cues)


def test_otsu_s_cut_leaves_the_least_variance_within_its_sides():
    values = np.random.default_rng(0).normal(np.repeat([0, 3], [70, 30]))

    def within(cut):
        return sum(side.var() * len(side) for side in (values[values <= cut], values[values > cut]))

    assert otsu_threshold(values) == min(np.sort(values)[:-1], key=within)


def test_a_mask_follows_the_subject_wherever_it_lies():
    images, truth = subjects(reach=12)
    masks = SubjectMasks(PlainFeatures().patches, images)(images)
    assert np.median((masks & truth).sum((1, 2)) / (masks | truth).sum((1, 2))) > 0.65


def test_a_subject_that_reaches_the_edge_is_no_background_and_no_concept():
    data = dataset_of(subjects(reach=12)[0], LABELS)
    assert audit_data(data, PlainFeatures(), cues=["background"]).findings[0].status == "found"
    assert [f for f in audited(data, "background", "concept").findings if f.status == "found"] == []


def test_real_surroundings_are_found_and_exchanged_round_the_subject():
    train, test = (subjects(seed, grounds=(110, 0))[0] for seed in (0, 1))
    data = dataset_of(train, LABELS, test=(test, LABELS))
    audit = audited(data, "background")
    assert audit.findings[0].strength > 0.9
    by_ground = Scorer(lambda x: np.median(x[..., 2], (1, 2)) - 140)
    by_subject = Scorer(lambda x: 115 - np.array([i[..., 1][i[..., 0] > 190].mean() for i in x]))
    for model, status in ((by_ground, "found"), (by_subject, "clear")):
        assert (
            audit_model(model, audit, images_to_edit(data), cues=["background"]).findings[0].status
            == status
        )


def framed(seed):
    return subjects(seed, sizes=(1 / 0.76, 1), hues=(40, 40))[0], LABELS


def test_a_class_that_is_cropped_tighter_has_framing_named_first():
    data = dataset_of(*framed(0), test=framed(1))
    audit = audit_data(data, PlainFeatures(), cues=["framing", "quality"])
    assert (audit.findings[0].cue, audit.findings[0].classes) == ("framing", ("marked",))
    by_size = Scorer(lambda x: (x[..., 0] > 160).mean((1, 2)) - 0.28)
    assert (
        audit_model(by_size, audit, images_to_edit(data), cues=["framing"]).findings[0].status
        == "found"
    )


def test_the_subject_fails_no_check_and_stays_off_the_first_screen():
    audit = Audit(audit_data(dataset_of(subjects()[0], LABELS), PlainFeatures(), cues=["concept"]))
    assert audit.findings[0].status == "found" and audit.main_findings == []
    assert audit.failures(0.1, (), ()) == [] and audit.failures(0.1, (), ("concept",))
