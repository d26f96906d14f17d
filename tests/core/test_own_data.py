"""Folders, manifests and arrays, as people really have them."""

import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from divine_tf.cli import main
from helpers import bars, save_image
from shortcut_core import UserError, from_arrays, from_tf_data
from shortcut_core.base.rows import DiskRows, concatenated, subset, write_rows
from shortcut_core.config.settings import Settings
from shortcut_core.data.dataset import Split
from shortcut_core.data.images import decoding
from shortcut_core.data.images.reading import read_image, read_shape
from shortcut_core.data.loading import load_dataset, read_dataset

LABELS = ["NA", "01", "1", "<b>x</b>", "né, or not"]


def load(path, **settings):
    return load_dataset(Settings(dataset=path, **settings))


def contents(dataset):
    """Each image's grey level identifies it."""
    return {
        int(image[0, 0, 0]): (dataset.classes[label], name)
        for name, split in dataset.splits.items()
        for image, label in zip(split.images[:], split.labels, strict=True)
    }


@pytest.fixture
def table(tmp_path):
    rows = [["path", "label", "split", "place"]]
    for n in range(15):
        save_image(tmp_path / "my images" / f"{n}.png", np.full((4, 4), n))
        rows.append(
            [
                f"my images/{n}.png",
                LABELS[n % 5],
                ["train", "validation", "test"][n // 5],
                "ab"[n % 2],
            ]
        )
    return rows


def text(rows, separator=",", end="\n"):
    return "".join(separator.join(f'"{c}"' if "," in c else c for c in row) + end for row in rows)


SAVED_AS = {
    "clean": text,
    "bom_crlf": lambda rows: "\ufeff" + text(rows, end="\r\n"),
    "old_mac": lambda rows: text(rows, end="\r"),
    "semicolons": lambda rows: "sep=;\n" + text(rows, ";"),
    "tabs": lambda rows: text(rows, "\t"),
    "spaces": lambda rows: text(rows, ", ", " \n"),
    "case": lambda rows: text(
        [[c.upper() for c in rows[0]]] + [[*r[:2], r[2].title(), r[3]] for r in rows[1:]]
    ),
    "empty_rows": lambda rows: "\n" + text(rows, end="\n,,,\n\n"),
    "empty_columns": lambda rows: text([["", *row, ""] for row in rows]),
    "title": lambda rows: "Labels, second try;;\n\n" + text(rows, ";"),
    "backslashes": lambda rows: text(rows).replace("images/", "images\\"),
}


@pytest.mark.parametrize("style", SAVED_AS)
def test_a_manifest_from_a_spreadsheet_loads_like_a_clean_one(tmp_path, table, style):
    (tmp_path / "m.CSV").write_bytes(SAVED_AS[style](table).encode())
    dataset = load(tmp_path / "m.CSV")
    assert contents(dataset) == {n: (row[1], row[2]) for n, row in enumerate(table[1:])}
    assert dataset.splits["train"].attributes["place"].tolist() == list("ababa")


@pytest.mark.parametrize("stream_above_mb", [0, 100])
def test_a_broken_file_takes_its_label_with_it(tmp_path, table, stream_above_mb):
    (tmp_path / "my images/1.png").write_bytes(b"")
    (tmp_path / "my images/3.png").unlink()
    cut = tmp_path / "my images/6.png"
    cut.write_bytes(cut.read_bytes()[:45])
    table[9][1] = ""
    (tmp_path / "m.csv").write_text(text(table), encoding="utf-8")
    for _ in range(2):  # The second time, a streamed dataset comes from the cache.
        dataset = load(tmp_path / "m.csv", stream_above_mb=stream_above_mb)
        kept = {n: (row[1], row[2]) for n, row in enumerate(table[1:]) if n not in (1, 3, 6, 8)}
        assert contents(dataset) == kept
        assert sorted(item["path"][-5] for item in dataset.skipped) == list("1368")
    save_image(tmp_path / "my images/0.png", np.full((4, 4), 99))
    assert 99 in contents(load(tmp_path / "m.csv", stream_above_mb=stream_above_mb))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"file,class\na.png,x\n", "--path_column"),
        (b"path,label\na.png,x\na.png,y\n", "line 3.*both 'x' and 'y'"),
        (b"path,label,split\na.png,x,tset\n", "line 2.*'tset'"),
        (b"path,label\na.png,x,y\n", "line 2.*more cells"),
        (b'path,label\na.png,"x\nb.png,y\n', "never closed"),
        (b"path,label,Label\na.png,x,y\n", "two columns"),
        (b"path,label\na.png,caf\xe9\n", "UTF-8"),
        (
            b"path,label\n" + b"".join(b"%d.png,%d\n" % (n, n) for n in range(1001)),
            "limit is 1,000",
        ),
    ],
    ids=range(8),
)
def test_an_ambiguous_manifest_gets_a_message_with_the_cause(tmp_path, content, cause):
    (tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        load(tmp_path / "m.csv")


def test_waterbirds_columns(tmp_path, table):
    rows = [[str(n), r[0], str(n % 2), str(n // 5), r[3]] for n, r in enumerate(table[1:])]
    (tmp_path / "metadata.csv").write_text(
        text([["img_id", "img_filename", "y", "split", "place"], *rows])
    )
    dataset = load(tmp_path / "metadata.csv", path_column="img_filename", label_column="y")
    assert contents(dataset) == {n: (str(n % 2), row[2]) for n, row in enumerate(table[1:])}


def test_inspect_on_a_messy_folder(tmp_path, capsys):
    for n in range(12):
        folder = tmp_path / "wrapper" / ["Train", "TEST"][n >= 10] / ["chat", "été"][n % 2]
        save_image(folder / f"фото {n}.JPG", np.full((20 + n, 30, 3), 20 * n))
    root = tmp_path / "wrapper"
    (root / "TEST/chat/copy.jpg").write_bytes((root / "Train/chat/фото 0.JPG").read_bytes())
    for litter in (
        "Train/chat/.DS_Store",
        "Train/chat/._a.jpg",
        "Train/été/Thumbs.db",
        "Train/été/bad.png",
    ):
        (root / litter).write_text("litter")
    (tmp_path / "__MACOSX").mkdir()
    main(["inspect", f"--dataset={tmp_path}"])
    found = json.loads(capsys.readouterr().out)
    assert found["classes"] == ["chat", "été"]
    assert found["splits"] == {"train": 8, "validation": 2, "test": 3}
    assert found["image_shape"] == [64, 64, 3]
    assert [item["path"] for item in found["skipped"]] == [str(root / "Train/été/bad.png")]
    [[original, copy]] = found["duplicates"]
    assert found["leaked"] == {"test": 1}
    assert "copy.jpg" in original + copy


def _palette():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 10, 200, 30])
    return image


@pytest.mark.parametrize(
    ("image", "name", "options", "shown"),
    [
        (Image.new("L", (4, 4), 70), "a.png", {}, (70, 70, 70)),
        (Image.new("1", (4, 4), 1), "a.bmp", {}, (255, 255, 255)),
        (Image.new("RGBA", (4, 4), (255, 0, 0, 128)), "a.png", {}, (255, 127, 127)),
        (Image.new("LA", (4, 4), (0, 0)), "a.png", {}, (255, 255, 255)),
        (_palette(), "a.gif", {}, (10, 200, 30)),
        (_palette(), "a.png", {"transparency": 1}, (255, 255, 255)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "a.jpg", {}, (0, 255, 255)),
        (Image.new("I;16", (4, 4), 100 * 257), "a.png", {}, (100, 100, 100)),
        (Image.new("I;16", (4, 4), 100 * 257), "a.tiff", {}, (100, 100, 100)),
    ],
)
def test_an_image_is_read_as_a_viewer_shows_it(tmp_path, image, name, options, shown):
    image.save(tmp_path / name, **options)
    np.testing.assert_allclose(read_image(tmp_path / name, (2, 2, 3))[0, 0], shown, atol=2)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
def test_exif_rotation(tmp_path, suffix):
    upright = np.kron([[0, 80], [160, 240], [40, 120]], np.ones((8, 8)))
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save_image(tmp_path / f"a.{suffix}", np.rot90(upright), exif=exif)
    assert read_shape(path)[:2] == (24, 16)
    assert np.abs(read_image(path, (24, 16, 1))[..., 0] - upright).mean() < 3


def test_a_huge_image_is_refused_before_anything_is_decoded(tmp_path, monkeypatch):
    save_image(tmp_path / "a/small.png", np.zeros((4, 4)))
    (tmp_path / "b").mkdir()
    Image.new("1", (9000, 8000)).save(tmp_path / "b/huge.png")
    monkeypatch.setattr(decoding, "read_image", lambda *_: pytest.fail("decoded"))
    with pytest.raises(UserError, match=r"huge\.png has over 64,000,000 pixels"):
        load(tmp_path)


def test_arrays_npz_and_tf_data_give_the_same_dataset(tmp_path):
    images, labels = bars(30)
    expected = from_arrays(images, labels).fingerprint()
    np.savez(tmp_path / "a.npz", X_Train=images[..., 0], Y_Train=labels[:, None])
    pairs = tf.data.Dataset.from_tensor_slices((np.float32(images), labels))
    others = [
        from_arrays(images / 255, np.eye(3)[labels]),
        from_arrays(np.int64(images), labels.astype(str)),
        read_dataset(Settings(dataset=tmp_path / "a.npz", stream_above_mb=0)),
        from_tf_data(pairs),
        from_tf_data(pairs.batch(7)),
    ]
    assert [dataset.fingerprint() for dataset in others] == [expected] * 5


def test_bad_arrays_are_refused(tmp_path):
    images, labels = bars(30)
    np.savez(tmp_path / "a.npz", images=images, labels=labels.astype(object))
    for attempt, cause in [
        (lambda: load(tmp_path / "a.npz"), "pickled"),
        (lambda: from_arrays(images / 127 - 1, labels), "Scale them"),
        (lambda: from_arrays(images, labels[1:]), "30 images and 29"),
        (lambda: from_arrays(images.transpose(0, 3, 1, 2), labels), "channels last"),
        (lambda: from_tf_data(tf.data.Dataset.from_tensors((images, labels)).repeat()), "repeat"),
    ]:
        with pytest.raises(UserError, match=cause):
            attempt()


@given(st.integers(0, 99))
def test_carved_splits_keep_every_image_and_never_part_copies(seed):
    images, labels = bars(60, seed=seed)
    picks = np.random.default_rng(seed).integers(60, size=150)
    splits = load_dataset(
        Settings(split_seed=seed), from_arrays(images[picks], labels[picks])
    ).splits
    assert len(Split.joined(list(splits.values()))) == 150
    assert sum(len(set(split.digests)) for split in splits.values()) == len(set(picks))
    assert all(set(split.labels) == {0, 1, 2} for split in splits.values())


def test_rows_on_disk_and_views_of_them_read_like_the_array(tmp_path):
    array = np.arange(3000).reshape(1000, 3)
    write_rows(tmp_path / "a.npy", np.split(array, [1, 20, 999]))
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), array)
    order = np.random.default_rng(0).permutation(1005)
    view = subset(concatenated([DiskRows(tmp_path / "a.npy"), array[:5]]), order)
    np.testing.assert_array_equal(view[10:], np.concatenate([array, array[:5]])[order][10:])
