"""The record of the training images, and the check of a batch against it."""

import dataclasses
import io
import tarfile

import numpy as np
import pytest
from scipy import ndimage, stats

from helpers import ROOT
from shortcut_core import UserError
from shortcut_core.evaluation.intervals import paired_interval
from shortcut_core.models.familiarity import Familiar
from shortcut_core.monitoring.drift import check_batch, status_of
from shortcut_core.monitoring.measures import MEASURES, measure_pixels
from shortcut_core.monitoring.record import Sample, TrainingRecord
from shortcut_core.monitoring.recording import fit_record
from shortcut_core.monitoring.reference import Reference

CLASSES, DESCRIPTIONS = ("good", "cracked"), ("are matt", "are glossy")
BIASED, BALANCED = np.array([[19, 1], [1, 19]]), np.ones((2, 2))


def draw(shares, count, seed, dimming=0.0, memorised=0.0):
    """Features with a weak class and a strong condition, which also sets the brightness."""
    rng = np.random.default_rng(seed)
    labels, codes = np.divmod(rng.choice(4, count, p=np.ravel(shares) / np.sum(shares)), 2)
    features, measures = rng.normal(size=(count, 24)), rng.normal(0, 0.1, (count, len(MEASURES)))
    features[:, 0] += 8 * codes
    features[:, 1] += (2.5 + memorised) * labels
    measures[:, :2] += 0.5 * codes[:, None] - dimming
    return Sample(features, measures, np.arange(count), labels), codes


def recorded(shares=BIASED, known=True, count=400, memorised=0.0):
    train, codes = draw(shares, count, 0, memorised=memorised)
    is_validation, held_out = np.arange(count) % 4 == 0, draw(shares, count, 0)[0]
    features = np.where(is_validation[:, None], held_out.features, train.features)
    return fit_record(
        dataclasses.replace(train, features=features),
        is_validation,
        Familiar.without_limits(features[~is_validation]),
        2,
        (codes, DESCRIPTIONS) if known else None,
        features_are_fitted=memorised > 0,
    )


@pytest.fixture(scope="module")
def record():
    return recorded()


def found(record, batch, labelled=False):
    batch = batch if labelled else dataclasses.replace(batch, labels=None)
    return {c.cue: c for c in check_batch(record, batch, CLASSES) if c.status == "found"}


def alarms(record, shares, labelled=False, **more):
    batches = (draw(shares, 100, seed, **more)[0] for seed in range(1, 41))
    return np.mean([bool(found(record, batch, labelled)) for batch in batches])


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("classes", [(1, 1), (9, 1), (0, 1)])
def test_the_classes_shares_alone_raise_no_alarm(record, classes, labelled):
    assert alarms(record, BIASED * np.array(classes)[:, None], labelled) <= 0.05


def test_dimming_is_found_though_it_stays_between_the_classes_brightnesses(record):
    assert alarms(record, BIASED * [[1], [9]], dimming=0.2) == 1
    change = found(record, draw(BIASED, 100, 1, dimming=0.2)[0])["exposure"]
    assert change.headline == "they are darker" and 0.3 < change.strength < 0.9


@pytest.mark.parametrize("known", [True, False])
def test_another_mix_is_found_though_every_mean_stays(known):
    assert alarms(recorded(known=known), BALANCED) >= 0.9


def test_with_labels_the_mix_is_given_exactly(record):
    batch, codes = draw([[19, 1], [10, 10]], 200, 1)
    now, before = np.mean(codes[batch.labels == 1] == 0), record.group_sizes[1]
    change = found(record, batch, labelled=True)["conditions"]
    assert change.headline == (
        f"{now:.0%} of the 'cracked' images are matt, against {before[0] / before.sum():.0%} in "
        "training"
    )


def test_distinct_clusters_are_watched_though_they_do_not_go_with_the_class():
    record = recorded(BALANCED, known=False)
    assert alarms(record, [[1, 0], [1, 0]]) == 1 and alarms(record, BALANCED) <= 0.05


def test_features_that_memorised_the_training_images_raise_no_alarm():
    assert alarms(recorded(memorised=6.0), BIASED) <= 0.05


def test_a_huge_batch_passes_a_trivial_shift_and_not_a_large_one(record):
    assert not found(record, draw(BIASED, 20000, 1, dimming=0.02)[0])
    batch = draw(BIASED, 100, 1)[0]
    assert "features" in found(record, dataclasses.replace(batch, features=batch.features * 2))


def test_too_few_independent_images_are_not_checked(record):
    batch = draw(BIASED, 100, 1, dimming=1.0)[0]
    related = dataclasses.replace(batch, sources=np.arange(100) // 10)
    for small in (batch.take(np.arange(29)), related):
        assert status_of(check_batch(record, small, CLASSES)) == "not_checked"
    changes = check_batch(recorded(count=60, memorised=1.0), batch, CLASSES, has_color=False)
    assert [c.status for c in changes] == ["found", "clear", *["not_checked"] * 3]


def test_with_one_class_the_test_is_student_s():
    train, batch = np.random.default_rng(0).normal([[0.0], [0.3]], 1, (2, 200))
    batch = (batch - batch.mean()) * train.std(ddof=1) / batch.std(ddof=1) + batch.mean()
    zeros = np.zeros(200, int)
    reference = Reference.fit(train[:, None], zeros, zeros, np.arange(200), 1)
    expected = stats.ttest_ind(batch, train, alternative="greater").pvalue
    assert reference.compare(batch[:, None], zeros, 200, 0).p_value == pytest.approx(expected)


def test_a_record_survives_storage_and_does_not_grow_with_the_images(record, tmp_path):
    record.save(path := tmp_path / "familiar.npz")
    batch = draw(BALANCED, 100, 1, dimming=0.2)[0]
    assert found(TrainingRecord.load(path), batch) == found(record, batch) != {}
    recorded(count=800).save(larger := tmp_path / "larger.npz")
    assert larger.stat().st_size == path.stat().st_size
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(UserError, match="is damaged"):
        TrainingRecord.load(path)


def test_an_earlier_release_s_file_marks_the_same_images(tmp_path):
    with tarfile.open(ROOT / "tests/released/d333995.tar.xz") as archive:
        member = next(m for m in archive if m.isfile() and m.name.endswith("familiar.npz"))
        content = archive.extractfile(member).read()
    (path := tmp_path / "familiar.npz").write_bytes(content)
    stored, familiar = np.load(io.BytesIO(content)), Familiar.load(path)
    reach = np.sqrt(stored["limit"] * stored["variances"][0]) * stored["axes"][0]
    features = stored["mean"] + np.outer([0.99, 1.01, 0], reach)
    images = np.random.default_rng(0).integers(2, size=(3, 8, 8, 1), dtype=np.uint8) * 255
    images[2] = 0
    assert familiar.marks(features, images).tolist() == [False, True, True]
    assert TrainingRecord.load(path) is None


def test_each_edit_moves_its_own_measures():
    noise = np.random.default_rng(0).normal(size=(48, 48, 1))
    image = np.repeat(130 + 60 * ndimage.gaussian_filter(noise, (0.7, 0.7, 0)), 3, 2)
    edited = {
        "brightness highlights": image * 0.7,
        "contrast sharpness highlights": ndimage.gaussian_filter(image, (1.5, 1.5, 0)),
        "warmth saturation highlights": image * [1.15, 1, 0.85],
    }
    before, *after = measure_pixels(np.uint8([image, *edited.values()]))
    for expected, values in zip(edited, after, strict=True):
        moved = {
            m.name for m, step in zip(MEASURES, values - before, strict=True) if abs(step) > 0.1
        }
        assert moved == set(expected.split())


def test_a_paired_interval_covers_the_truth_when_images_come_in_sources():
    rng, sources, covered = np.random.default_rng(0), np.arange(200) // 5, []
    for _ in range(300):
        chance = rng.random(40)[sources]
        low, high = paired_interval(chance < 0.6, (chance > 0.1) & (chance < 0.9), sources)
        covered.append(low <= 0.2 <= high)
    assert 0.92 <= np.mean(covered) <= 0.99
