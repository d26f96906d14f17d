import io
import tarfile
import zipfile
from pathlib import Path

import pytest
from file_layouts import ITEMS, archive, contents, images, load, parquet, write

from shortcut_core import UserError
from shortcut_core.data.images.reading import read_facts

FILES = images("{0.label}/{0.id}.png")


def files_under(folder):
    return [path for path in folder.rglob("*.png") if path.is_file()]


@pytest.mark.parametrize("suffix", [".zip", ".tar"])
@pytest.mark.parametrize("name", ["../out.png", "a/../../../out.png", "..\\out.png", "{}/out.png"])
def test_a_name_that_points_outside_is_refused_before_anything_is_written(tmp_path, suffix, name):
    write(tmp_path, {f"a{suffix}": archive(FILES | {name.format(tmp_path): b"x"}, suffix)})
    with pytest.raises(UserError, match="outside its folder"):
        load(tmp_path / f"a{suffix}", cache_dir=tmp_path / "deep/cache")
    assert files_under(tmp_path) == []


def test_a_symbolic_link_is_never_made_and_a_hard_link_is_a_copy(tmp_path, capsys):
    (tmp_path / "outside").mkdir()
    (tmp_path / "a.tar").write_bytes(archive(FILES, ".tar"))
    with tarfile.open(tmp_path / "a.tar", "a") as stored:
        link, copy, through = map(tarfile.TarInfo, ["Cat/link", "Cat/copy.png", "Cat/link/x.png"])
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside")
        copy.type, copy.linkname = tarfile.LNKTYPE, next(iter(FILES))
        through.size = len(ITEMS[0].png)
        stored.addfile(link)
        stored.addfile(copy)
        stored.addfile(through, io.BytesIO(ITEMS[0].png))
    dataset = load(tmp_path / "a.tar")
    assert sum(map(len, dataset.splits.values())) == len(FILES) + 2
    assert files_under(tmp_path / "outside") == []
    assert "Cat/link" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [".zip", ".tar.xz", ".parquet"])
def test_the_unpacked_size_has_a_limit(tmp_path, suffix):
    large = FILES | {"zeros.png": bytes(2_000_000)}
    packed = parquet(ITEMS[:1] * 20_000) if suffix == ".parquet" else archive(large, suffix)
    write(tmp_path, {f"a{suffix}": packed})
    with pytest.raises(UserError, match=r"over 0\.0001 GB.*--max_unpacked_gb"):
        load(tmp_path / f"a{suffix}", max_unpacked_gb=0.0001, cache_dir=tmp_path / "cache")
    assert files_under(tmp_path) == []


def test_a_tar_that_is_cut_between_two_files_is_refused(tmp_path):
    whole = archive(images("c{0.split}/{0.id}.png"), ".tar")
    (tmp_path / "a.tar").write_bytes(whole[: 22 * 1024])
    with pytest.raises(UserError, match="end is missing"):
        load(tmp_path / "a.tar")


def test_names_that_macos_wrote_keep_their_accents(tmp_path):
    packed = bytearray(archive(FILES, ".zip"))
    with zipfile.ZipFile(io.BytesIO(packed)) as stored:
        for member in stored.infolist():
            packed[member.header_offset + 7] = 0  # The flag that says UTF-8.
    start = 0
    while (start := packed.find(b"PK\1\2", start + 1)) > 0:
        packed[start + 9] = 0
    assert "été" in load(write(tmp_path, {"a.zip": bytes(packed)}) / "a.zip").classes


def test_the_unpacked_copy_is_reused_until_either_side_changes(tmp_path, capsys):
    source = write(tmp_path, {"a.zip": archive(FILES, ".zip")}) / "a.zip"
    first = load(source)
    image = Path(first.splits["train"].names[0])
    assert read_facts(image).format == "PNG"
    written = image.stat().st_mtime_ns
    assert contents(load(source)) == contents(first) and image.stat().st_mtime_ns == written
    image.write_bytes(b"")
    assert contents(load(source)) == contents(first)
    assert capsys.readouterr().err.count("Unpacking it again") == 1
    source.write_bytes(archive(images("{0.label}/{0.id}.png", ITEMS[:12]), ".zip"))
    assert len(contents(load(source))) == 12


@pytest.mark.parametrize(("field", "damage"), [(32, b"\xff"), (46, b".")])
def test_a_damaged_list_of_files_loses_none_in_silence(tmp_path, field, damage):
    """In one entry, the length of the comment or the start of the name is wrong."""
    packed = bytearray(archive(FILES, ".zip"))
    start = packed.rindex(b"PK\1\2", 0, packed.rindex(b"PK\1\2")) + field
    packed[start : start + 1] = damage
    with pytest.raises(UserError, match="cannot be unpacked"):
        load(write(tmp_path, {"a.zip": bytes(packed)}) / "a.zip")
