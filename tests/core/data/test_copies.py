import gzip
from pathlib import Path

import numpy as np
import pytest
from look_alikes import EDITS, chests, discs, discs_on_a_gradient, parts, saved, stripes
from PIL import Image
from scenes import scenes
from scipy import ndimage

from helpers import shared, slow
from shortcut_core import from_arrays
from shortcut_core.config.data import DataConfig
from shortcut_core.data.dataset import Split
from shortcut_core.data.loading import load_dataset
from shortcut_core.data.splits import copies, neighbours, sources


def copies_in(images):
    return copies.find_copies(images, Split.of(images, np.zeros(len(images))).digests)


def copies_among(pictures):
    return copies_in(np.stack([np.asarray(picture.resize((64, 64))) for picture in pictures]))


def ties_in(images):
    return len(np.unique(images, axis=0)) - len(set(copies_in(images)))


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_image_is_a_copy_of_its_original_and_of_no_other(edit):
    pictures = [Image.fromarray(image).resize((128, 128)) for image in scenes(120)[:40]]
    found = copies_among([*pictures, *map(EDITS[edit], pictures[:5])])
    assert len(set(found[:40])) == 40
    assert found[40:].tolist() == found[:5].tolist()


def test_twenty_copies_of_each_picture_make_one_set():
    pictures = [Image.fromarray(image) for image in scenes(120)[:12]]
    found = copies_among(saved(p, quality) for p in pictures for quality in range(60, 100, 2))
    assert len(set(found)) == 12 and not np.ptp(found.reshape(12, 20), axis=1).any()


@pytest.mark.parametrize("most_in_memory", [1000, 10])
def test_copies_are_found_when_only_a_part_of_the_pairs_is_compared(most_in_memory, monkeypatch):
    monkeypatch.setattr(neighbours, "_LEAF", 30)
    monkeypatch.setattr(neighbours, "_BRANCH", 50)
    monkeypatch.setattr(copies, "_MOST_IN_MEMORY", most_in_memory)
    pictures = [Image.fromarray(image) for image in scenes(120)]
    found = copies_among([*pictures, *(EDITS["turned"](saved(p, 80)) for p in pictures[:30])])
    assert len(set(found)) == 120 and found[120:].tolist() == found[:30].tolist()


def test_a_shared_border_makes_no_copies():
    images = scenes(120)[:40]
    images[:, :10] = images[:, -10:] = 0
    assert ties_in(images) == 0


@pytest.mark.parametrize("noise", [pytest.param(3, marks=slow), 8])
@pytest.mark.parametrize("draw", [discs, discs_on_a_gradient, chests, stripes])
def test_distinct_images_of_one_layout_are_no_copies(draw, noise):
    assert ties_in(draw(60, noise)) == 0


@slow
def test_parts_in_one_of_many_fixtures_are_no_copies():
    assert ties_in(parts(192, fixtures=12)) == 0


def test_wafers_that_share_their_grain_are_no_copies_and_their_edits_are():
    # All have the same lines across them, and neighbours in the ingot have nearly the same grain.
    rng = np.random.default_rng(0)
    grain = np.repeat(rng.normal(0, 150, (20, 96, 96)), 2, 0) + rng.normal(0, 30, (40, 96, 96))
    wafers = 150 + ndimage.gaussian_filter(grain, (0, 3, 3))
    wafers[:, np.arange(96) % 24 // 4 == 2] -= 70
    pictures = [Image.fromarray(wafer.clip(0, 255).astype(np.uint8)) for wafer in wafers]
    edits = [EDITS[name] for name in ("recompressed", "mirrored", "trimmed", "cropped")]
    pictures += [edit(picture) for edit, picture in zip(edits, pictures[::2], strict=False)]
    found = copies_in(np.stack([np.asarray(p.resize((64, 64)))[..., None] for p in pictures]))
    assert len(set(found)) == 40 and found[40:].tolist() == found[:8:2].tolist()


def test_images_that_are_each_like_the_next_do_not_chain_into_one_picture():
    keys = scenes(120)[:5].astype(float)
    steps = np.linspace(0, 1, 8, endpoint=False)
    fade = [(1 - step) * keys[n] + step * keys[n + 1] for n in range(4) for step in steps]
    found = copies_in(np.concatenate([np.array(fade, np.uint8), scenes(120)[10:]]))
    assert np.bincount(found).max() <= 16


def test_distinct_solar_cells_are_not_left_out_of_the_test_split():
    package = pytest.importorskip("elpv_dataset", reason="needs the package elpv-dataset")
    paths = sorted(Path(package.__path__[0]).glob("data/images/*.png"))
    chosen = np.random.default_rng(0).permutation(len(paths))[:300]
    cells = np.stack([np.asarray(Image.open(paths[n]).resize((64, 64))) for n in chosen])
    labels = np.arange(150) % 2
    data = from_arrays(cells[:150], labels, test=(cells[150:], labels))
    assert len(load_dataset(DataConfig(), data).splits["test"]) >= 149


def test_sprites_are_no_copies():
    assert ties_in(255 * np.load(shared("dsprites-sample.npz"))["imgs"][:300, ..., None]) == 0


def test_digits_are_no_copies_until_they_are_saved_again():
    [packed] = shared("mnist").glob("t10k-images*.gz")
    digits = np.frombuffer(gzip.decompress(packed.read_bytes()), np.uint8, 500 * 28 * 28, 16)
    digits = digits.reshape(500, 28, 28, 1)
    again = [saved(Image.fromarray(digit[..., 0]), 85) for digit in digits[::50]]
    found = copies_in(np.concatenate([digits, np.stack(again)[..., None]]))
    assert len(set(found)) == 500 and found[500:].tolist() == found[:500:50].tolist()


def test_a_long_search_is_made_once(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_MIN_IMAGES_TO_CACHE", 10)
    images = scenes(120)[:40]
    images[20:] = images[:20, ::-1]
    data, config = from_arrays(images, np.arange(40) % 2), DataConfig(cache_dir=tmp_path)
    first = load_dataset(config, data)
    [cached] = tmp_path.rglob("*.npy")
    cached.write_bytes(b"damaged")
    assert load_dataset(config, data).fingerprint() == first.fingerprint()
    monkeypatch.setattr(copies, "find_copies", lambda *_: pytest.fail("searched again"))
    assert load_dataset(config, data).fingerprint() == first.fingerprint()
