"""A mark in a fixed position counts as added only if it has the same pixels in every image."""

import numpy as np
import pytest

from shortcut_core import from_arrays
from shortcut_core.audit.data import audit_data
from shortcut_core.cues.cue import Precedence


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("most_angle", "precedence"), [(0, Precedence.FIXED_MARK), (np.pi, Precedence.VARYING_MARK)]
)
def test_a_central_line_is_an_added_mark_only_if_it_never_turns(most_angle, precedence, seed):
    rng, labels = np.random.default_rng(seed), np.arange(300) % 2
    rows, columns = np.mgrid[-24:24, -24:24]
    angles = rng.uniform(0, most_angle, (300, 1, 1))
    is_line = np.abs(rows * np.cos(angles) + columns * np.sin(angles)) < 1
    is_line &= (np.hypot(rows, columns) < 10) & (labels == 1)[:, None, None]
    images = np.uint8(rng.normal(150, 12, is_line.shape) - 35 * is_line)
    audit = audit_data(from_arrays(images, labels), None, cues=["region"], only=["train"])
    assert [(one.is_found, one.precedence) for one in audit.detections] == [(True, precedence)]
