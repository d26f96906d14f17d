import io
import json
import struct

import numpy as np
import pytest
from file_layouts import dicom, load, write
from PIL import Image

from shortcut_core.config.settings import Settings
from shortcut_core.data.dataset import Split
from shortcut_core.data.images import reading
from shortcut_core.data.images.reading import BrokenImage, read_image
from shortcut_core.data.loading import load_dataset, read_dataset

RAMP = np.arange(256).reshape(16, 16)
UPRIGHT = np.kron([[0, 80], [160, 240], [40, 120]], np.ones((8, 8))).astype(np.uint8)


def encoded(pixels, kind, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def shown(tmp_path, content, shape=(16, 16, 1)):
    return read_image(write(tmp_path, {"image": content}) / "image", shape).squeeze().astype(int)


def test_a_mistyped_exif_tag_does_not_stop_the_turn(tmp_path):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    content = encoded(np.rot90(UPRIGHT), "JPEG", exif=exif)
    assert np.abs(shown(tmp_path, content, (24, 16, 1)) - UPRIGHT).mean() < 3


@pytest.mark.parametrize(
    ("dtype", "kind", "white"),
    [
        (np.float32, "TIFF", 255),
        (np.float32, "TIFF", 1),
        (np.float32, "TIFF", 4095),
        (np.int32, "TIFF", 255),
        (np.uint16, "PNG", 255),
        (np.uint16, "PNG", 1023),
        (np.uint16, "PNG", 4095),
        (np.uint16, "TIFF", 16383),
        (np.uint16, "PNG", 65535),
    ],
)
def test_deep_grey_keeps_all_its_levels(tmp_path, dtype, kind, white):
    values = RAMP * white / 255
    content = encoded((values if dtype == np.float32 else values.round()).astype(dtype), kind)
    np.testing.assert_array_equal(shown(tmp_path, content), RAMP)


def test_signed_values_run_from_black_to_white(tmp_path):
    np.testing.assert_array_equal(shown(tmp_path, encoded(np.int32(RAMP * 8 - 1024), "TIFF")), RAMP)


def brightest(dataset):
    return sorted(int(image.max()) for image in Split.joined([*dataset.splits.values()]).images[:])


def test_a_dark_image_stays_dark_among_its_fellows(tmp_path):
    tops = [240, 800, 1600, 2400, 3200, 4095]
    files = {
        f"{top % 3 > 0}/{top}.png": encoded(np.uint16(RAMP * top // 255), "PNG") for top in tops
    }
    dataset = load(write(tmp_path, files))
    assert brightest(dataset) == [15, 50, 100, 149, 199, 255]
    assert "4095 as white. 1 come out nearly black" in dataset.notes[0]
    assert brightest(load(tmp_path, white_level=2400)) == [26, 85, 170, 255, 255, 255]


def test_heic(tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "Phone"
    stored = np.rot90(np.stack([UPRIGHT, UPRIGHT, 255 - UPRIGHT], -1))
    path = (
        write(tmp_path, {"a.HEIC": encoded(stored, "HEIF", exif=exif.tobytes(), quality=95)})
        / "a.HEIC"
    )
    facts = reading.read_facts(path)
    assert (facts.format, facts.height, facts.width, facts.camera) == ("HEIF", 24, 16, "Phone")
    assert np.abs(reading.read_original(path) - np.rot90(stored, -1).astype(int)).mean() < 6


def test_facts_tell_sources_apart(tmp_path):
    qualities = {"a": 90, "b": 90, "c": 60}
    write(tmp_path, {name: encoded(UPRIGHT, "JPEG", quality=q) for name, q in qualities.items()})
    a, b, c = (reading.read_facts(tmp_path / name) for name in qualities)
    assert (a.format, a.height, a.width, a.channels, a.camera) == ("JPEG", 24, 16, 1, None)
    assert a.jpeg_tables == b.jpeg_tables != c.jpeg_tables
    assert reading.read_original(tmp_path / "a").shape == (24, 16, 1)


@pytest.mark.parametrize(
    ("values", "fields", "expected"),
    [
        (np.uint16(RAMP * 3 + 100), {}, RAMP),
        (np.uint16(RAMP * 3), {"interpretation": "MONOCHROME1"}, 255 - RAMP),
        (np.uint16(RAMP * 2), {"WindowCenter": [228, 9], "WindowWidth": [256, 9]}, RAMP * 2 - 100),
        (
            np.int16(RAMP + 500),
            {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": 128, "WindowWidth": 256},
            RAMP * 2,
        ),
        (np.uint8(RAMP // 2), {"bits": 8}, RAMP // 2),
        (np.uint8(np.stack([RAMP] * 3, -1)), {"interpretation": "RGB", "bits": 8}, RAMP),
    ],
)
def test_dicom_is_read_as_a_viewer_shows_it(tmp_path, values, fields, expected):
    np.testing.assert_array_equal(shown(tmp_path, dicom(values, **fields)), expected.clip(0, 255))


def test_a_dicom_film_is_skipped_with_its_reason(tmp_path):
    with pytest.raises(BrokenImage, match="5 frames"):
        shown(tmp_path, dicom(np.zeros((5, 4, 4), np.uint16)))


@pytest.mark.parametrize("stream_above_mb", [0, 100])
def test_dicom_gives_scanner_and_view_and_nothing_of_the_patient(tmp_path, capfd, stream_above_mb):
    files = {
        f"{'ab'[n % 2]}/IM{n:03}": dicom(
            np.uint16(np.roll(RAMP, n)),
            Manufacturer="Maker",
            ManufacturerModelName="XY"[n % 2],
            ViewPosition=["AP", "PA"][n % 2],
            PatientName="SECRET^NAME",
            PatientID=f"SECRET{n // 4}",
        )
        for n in range(40)
    }
    files["a/cut"] = files["a/IM000"][:-100]
    write(tmp_path / "data", files)
    for _ in range(2):  # The second time, streamed images come from the cache.
        settings = {"stream_above_mb": stream_above_mb, "cache_dir": tmp_path / "cache"}
        dataset = load(tmp_path / "data", split_by="patient", **settings)
        train = dataset.splits["train"]
        assert train.attributes["scanner"].tolist() == [f"Maker {'XY'[n]}" for n in train.labels]
        assert train.attributes["view"].tolist() == [["AP", "PA"][n] for n in train.labels]
    patients = [{int(name[-3:]) // 4 for name in split.names} for split in dataset.splits.values()]
    assert sum(map(len, patients)) == 10
    cached = [path.read_text() for path in (tmp_path / "cache").rglob("*.json")]
    said = [json.dumps(dataset.describe()), str(train.attributes), *capfd.readouterr(), *cached]
    assert "a/cut" in said[0] and "SECRET" not in "".join(said)


def test_a_model_of_oblong_images_gets_them_from_the_files(tmp_path):
    rng = np.random.default_rng(0)
    pictures = rng.integers(256, size=(8, 150, 200), dtype=np.uint8)
    write(tmp_path, {f"{n % 2}/{n}.png": encoded(pictures[n], "PNG") for n in range(8)})
    train = load_dataset(Settings(dataset=str(tmp_path)), shape=(150, 200, 1)).splits["train"]
    np.testing.assert_array_equal(train.images[:][0, ..., 0], pictures[int(train.names[0][-5])])


def test_large_jpegs_are_drafted_only_where_no_released_run_could_be(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for n in range(6):
        small = np.random.default_rng(n).integers(256, size=(12, 16, 3), dtype=np.uint8)
        photo = np.asarray(Image.fromarray(small).resize((640, 480), Image.Resampling.BICUBIC))
        write(tmp_path, {f"{n % 2}/{n}.jpg": encoded(photo, "JPEG", exif=exif)})
    exact, drafted = (
        read_dataset(Settings(dataset=tmp_path, image_size=32, backbone=name)).splits["train"]
        for name in (None, "resnet18")
    )
    np.testing.assert_array_equal(exact.images[:][0], read_image(exact.names[0], (32, 32, 3)))
    assert 0 < np.abs(drafted.images[:] - exact.images[:].astype(int)).mean() < 2
