"""A second audit of the same images reads its measures from the stage, and changes no finding."""

import dataclasses
import os

import numpy as np
import pytest
from scenes import PlainFeatures, dataset_of, planted

from shortcut_core.audit import cached
from shortcut_core.audit.data import audit_data
from shortcut_core.config.settings import RunSettings
from shortcut_core.cues.registry import CUES


@pytest.fixture
def audit_frames(tmp_path, one_cpu):
    settings = RunSettings(cache_dir=str(tmp_path))
    return lambda images, labels, seed=0: cached.cached_audit(
        dataset_of(images, labels),
        None,
        None,
        settings,
        one_cpu,
        cues=["frame"],
        images=0,
        seed=seed,
    )


@pytest.fixture
def measured(monkeypatch):
    """The number of images in each measure of `frame`."""
    counts, cue = [], CUES["frame"]

    def measure(evidence):
        counts.append(len(evidence.split))
        return cue.measure(evidence)

    measure.__module__ = cue.measure.__module__
    monkeypatch.setitem(CUES, "frame", dataclasses.replace(cue, measure=measure))
    return counts


def test_stored_findings_and_edits_are_those_of_a_fresh_audit(workspace):
    images, labels, _ = planted("overlay", (40, 40))
    fresh, _, stored = (
        audit_data(dataset_of(images, labels), PlainFeatures(), stage=stage)
        for stage in (None, workspace.stage("audit"), workspace.stage("audit"))
    )
    assert stored.findings == fresh.findings and fresh.findings[0].status == "found"
    edited = [
        [
            edit(images[-4:], images[:4], np.random.default_rng(0))
            for edit in (r.swap, *r.test_edits)
        ]
        for r in (fresh.detections[0].reading, stored.detections[0].reading)
    ]
    np.testing.assert_array_equal(*edited)


def test_other_pixels_labels_or_seeds_are_measured_again(audit_frames, measured):
    images, labels, _ = planted("frame", (20, 20))
    for _ in range(2):
        audit_frames(images, labels)
    assert len(measured) == 1
    audit_frames(images // 2, labels)
    audit_frames(images, labels[::-1])
    audit_frames(images, labels, seed=1)
    assert len(measured) == 4


def test_a_damaged_file_is_measured_again(audit_frames, measured):
    data = planted("frame", (20, 20))[:2]
    first = audit_frames(*data)
    [path] = first.stage.folder.iterdir()
    path.write_bytes(path.read_bytes()[:-40])
    assert audit_frames(*data).findings == first.findings and len(measured) == 2


def test_a_cue_from_another_package_is_never_stored(audit_frames, measured):
    CUES["frame"].measure.__module__ = "my_cues"
    for _ in range(2):
        audit_frames(*planted("frame", (20, 20))[:2])
    assert len(measured) == 2


def test_the_oldest_stages_go_when_the_limit_is_passed(audit_frames, monkeypatch):
    data = planted("frame", (20, 20))[:2]
    old, new = (audit_frames(*data, seed).stage.folder for seed in (0, 1))
    os.utime(old, (0, 0))
    monkeypatch.setattr(cached, "SIZE_LIMIT", 1.5 * next(new.iterdir()).stat().st_size)
    audit_frames(*data, 1)
    assert new.exists() and not old.exists()
