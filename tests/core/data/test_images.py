import io
import json
import struct
from importlib.util import find_spec

import imagecodecs
import numpy as np
import pydicom
import pytest
from file_layouts import dicom, load, write
from PIL import Image, ImageDraw, ImageFilter
from pydicom.encaps import encapsulate

from shortcut_core.config.settings import Settings
from shortcut_core.data.dataset import Split
from shortcut_core.data.images import reading
from shortcut_core.data.images.decoding import decode_or_reuse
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


COLORS = np.stack([RAMP, RAMP.T, 255 - RAMP], -1)
DEEP_COLOR = {
    "png": imagecodecs.png_encode,
    "png with opacity": lambda values: imagecodecs.png_encode(with_opacity(values, 65535)),
    "png with opacity in its range": lambda values: imagecodecs.png_encode(
        with_opacity(values, values.max())
    ),
    "tiff": lambda values: imagecodecs.tiff_encode(values, photometric="rgb"),
    "tiff in planes": lambda values: imagecodecs.tiff_encode(
        np.moveaxis(values, 2, 0).copy(), photometric="rgb", planarconfig="separate"
    ),
    "ppm": lambda values: b"P6 16 16 65535\n" + values.astype(">u2").tobytes(),
}


def with_opacity(values, opacity):
    return np.dstack([values, np.full(values.shape[:2], opacity, np.uint16)])


@pytest.mark.parametrize("white", [1023, 4095, 65535])
@pytest.mark.parametrize("form", DEEP_COLOR)
def test_deep_color_keeps_all_its_levels(tmp_path, form, white):
    content = DEEP_COLOR[form](np.uint16((COLORS * white / 255).round()))
    np.testing.assert_array_equal(shown(tmp_path, content, (16, 16, 3)), COLORS)


def test_deep_grey_with_opacity_keeps_all_its_levels(tmp_path):
    values = with_opacity(np.uint16((RAMP * 4095 / 255).round()), 65535)
    np.testing.assert_array_equal(shown(tmp_path, imagecodecs.png_encode(values)), RAMP)


def test_color_of_the_full_range_is_read_as_pillow_reads_it(tmp_path):
    values = np.random.default_rng(0).integers(65536, size=(16, 16, 3), dtype=np.uint16)
    content = imagecodecs.png_encode(values)
    expected = np.asarray(Image.open(io.BytesIO(content)))
    np.testing.assert_array_equal(shown(tmp_path, content, (16, 16, 3)), expected)


def test_dark_levels_that_were_saved_in_16_bits_stay_dark(tmp_path):
    content = imagecodecs.png_encode(np.uint16(COLORS // 8 * 257))
    np.testing.assert_array_equal(shown(tmp_path, content, (16, 16, 3)), COLORS // 8)


def tiff(values, order, photometric, orientation=1):
    """An uncompressed 16-bit TIFF of [H, W, C] values."""
    height, width, channels = values.shape
    tags = {256: width, 257: height, 258: 16, 262: photometric, 273: 8, 274: orientation}
    tags |= {277: channels, 279: 2 * values.size}
    entries = [struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items()]
    header = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8 + 2 * values.size)
    directory = struct.pack(f"{order}H", len(tags)) + b"".join(entries) + bytes(4)
    return header + values.astype(f"{order}u2").tobytes() + directory


@pytest.mark.parametrize("black", [4095, 65535])
@pytest.mark.parametrize("order", "<>")
def test_a_tiff_whose_zero_is_white_is_inverted(tmp_path, order, black):
    content = tiff((RAMP[..., None] * black / 255).round(), order, photometric=0)
    np.testing.assert_array_equal(shown(tmp_path, content), 255 - RAMP)


@pytest.mark.parametrize(("channels", "photometric"), [(1, 1), (3, 2)])
def test_a_deep_tiff_is_turned_upright_once(tmp_path, channels, photometric):
    stored = np.rot90(np.dstack([UPRIGHT] * channels)) * (4095 / 255)
    content = tiff(stored.round(), ">", photometric, orientation=6)
    np.testing.assert_array_equal(shown(tmp_path, content, (24, 16, 1)), UPRIGHT)


def drawn(*strokes):
    """A transparent image with lines, each (points, color, width)."""
    image = Image.new("RGBA", (32, 32))
    for points, color, width in strokes:
        ImageDraw.Draw(image).line(points, color, width)
    return image


def disc(**colors):
    image = drawn()
    ImageDraw.Draw(image).ellipse((3, 3, 28, 28), **colors)
    return image


def with_shading(image):
    shades = Image.fromarray(np.tile(np.uint8(np.linspace(255, 190, 32)), (32, 1)))
    return Image.merge("RGBA", [shades] * 3 + [image.getchannel("A")])


SEVEN = ((4, 6, 26, 6, 12, 28), "white", 4)
TRANSPARENT = {
    "white strokes": (drawn(SEVEN), "black"),
    "white strokes in grey": (drawn(SEVEN).convert("LA"), "black"),
    "white strokes in a palette": (drawn(SEVEN).quantize(), "black"),
    "white strokes with grey edges": (drawn(SEVEN).filter(ImageFilter.BoxBlur(1)), "black"),
    "faint white strokes": (drawn((SEVEN[0], (250, 250, 245, 150), 4)), "black"),
    "white strokes and a mark": (drawn(SEVEN, ((1, 30, 3, 30), "red", 2)), "black"),
    "black strokes": (drawn((SEVEN[0], "black", 4)), "white"),
    "a yellow cut-out": (disc(fill="yellow"), "white"),
    "a white cut-out with an outline": (disc(fill="white", outline="black"), "white"),
    "a white cut-out with shading": (with_shading(disc(fill="white")), "white"),
    "a dark cut-out with a white fringe": (disc(fill="navy", outline="white"), "white"),
    "a white page with a clear margin": (drawn(((0, 16, 31, 16), "white", 29)), "white"),
    "nothing": (drawn(), "white"),
}


@pytest.mark.parametrize("name", TRANSPARENT)
def test_only_what_would_vanish_on_white_is_laid_on_black(tmp_path, name):
    image, backdrop = TRANSPARENT[name]
    image.save(tmp_path / "a.png")
    expected = Image.alpha_composite(Image.new("RGBA", (32, 32), backdrop), image.convert("RGBA"))
    np.testing.assert_array_equal(
        read_image(tmp_path / "a.png", (32, 32, 3)), expected.convert("RGB")
    )


def brightest(dataset):
    return sorted(int(image.max()) for image in Split.joined([*dataset.splits.values()]).images[:])


@pytest.mark.parametrize("channels", [1, 3])
def test_a_dark_image_stays_dark_among_its_fellows(tmp_path, channels):
    tops, ramp = [240, 800, 1600, 2400, 3200, 4095], np.dstack([RAMP] * channels)
    files = {
        f"{top % 3 > 0}/{top}.png": imagecodecs.png_encode(np.uint16(ramp * top // 255))
        for top in tops
    }
    dataset = load(write(tmp_path, files))
    assert brightest(dataset) == [15, 50, 100, 149, 199, 255]
    assert "4095 as white. 1 come out nearly black" in dataset.notes[0]
    assert brightest(load(tmp_path, white_level=2400)) == [26, 85, 170, 255, 255, 255]


def test_images_for_a_model_are_read_by_its_range(tmp_path):
    paths = [str(write(tmp_path, {"a.png": encoded(np.uint16(RAMP), "PNG")}) / "a.png")]
    settings = Settings(stream_above_mb=0, cache_dir=tmp_path / "cache")
    assert decode_or_reuse(paths, settings, None).images[:].max() == 255
    assert decode_or_reuse(paths, settings, None, {"16-bit": [0, 4095]}).images[:].max() == 16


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


@pytest.mark.parametrize(
    ("fill", "fields", "expected"),
    [
        (np.int16(-2000), {"PixelPaddingValue": -2000}, RAMP),
        (np.int16(-1990), {"PixelPaddingValue": -2000, "PixelPaddingRangeLimit": -1900}, RAMP),
        (
            np.int16(-2000),
            {"PixelPaddingValue": -2000, "RescaleSlope": 2, "RescaleIntercept": 9},
            RAMP,
        ),
        (np.uint16(4095), {"PixelPaddingValue": 4095}, RAMP),
        (np.uint16(0), {"PixelPaddingValue": 0, "interpretation": "MONOCHROME1"}, 255 - RAMP),
    ],
)
def test_dicom_padding_is_black_and_takes_none_of_the_range(tmp_path, fill, fields, expected):
    values = np.pad(RAMP * 8 + 100, 2, constant_values=fill).astype(fill.dtype)
    np.testing.assert_array_equal(
        shown(tmp_path, dicom(values, **fields), (20, 20, 1)), np.pad(expected, 2)
    )


@pytest.mark.skipif(find_spec("libjpeg") is not None, reason="the plug-in is installed")
def test_12_bit_jpeg_in_dicom_names_the_plug_in(tmp_path):
    values = np.uint16(RAMP * 16)
    stored, file = pydicom.dcmread(io.BytesIO(dicom(values, bits=12))), io.BytesIO()
    stored.file_meta.TransferSyntaxUID = pydicom.uid.JPEGExtended12Bit
    stored.PixelData = encapsulate([imagecodecs.jpeg8_encode(values, bitspersample=12)])
    stored.save_as(file)
    with pytest.raises(BrokenImage, match="pip install 'pylibjpeg"):
        shown(tmp_path, file.getvalue())


def test_a_cut_off_dicom_file_names_no_plug_in(tmp_path):
    with pytest.raises(BrokenImage, match="pixels cannot be decoded"):
        shown(tmp_path, dicom(np.uint16(RAMP))[:-100])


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


@pytest.mark.parametrize("backbone", [None, "resnet18"])
@pytest.mark.parametrize(("side", "reduced"), [(64, False), (96, True)])
def test_the_size_alone_says_how_a_large_jpeg_is_decoded(tmp_path, backbone, side, reduced):
    small = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)
    photo = np.asarray(Image.fromarray(small).resize((640, 480), Image.Resampling.BICUBIC))
    path = write(tmp_path, {f"{n}/a.jpg": encoded(photo, "JPEG") for n in "01"}) / "0/a.jpg"
    dataset = read_dataset(Settings(dataset=tmp_path, image_size=side, backbone=backbone))
    trained_on = dataset.splits["train"].images[:][0].astype(int)
    np.testing.assert_array_equal(trained_on, read_image(path, (side, side, 3)))
    moved = np.abs(trained_on - reading.fit(Image.open(path), (side, side, 3))).mean()
    assert moved < 2 and (moved > 0) == reduced
