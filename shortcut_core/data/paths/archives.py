"""Unpacks .zip and .tar files into the cache. Only plain files are written, and only there."""

import lzma
import posixpath
import tarfile
import zipfile
import zlib
from pathlib import Path

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import bar, say
from shortcut_core.config.data import DataConfig
from shortcut_core.data.paths.unpacking import SizeLimit, unpacked
from shortcut_core.data.paths.walking import ARCHIVE_SUFFIXES, is_litter

# If a length is damaged, zipfile reads the following entries as a comment.
_DIRECTORY_ENTRY = b"PK\1\2"
_DAMAGE = (EOFError, ValueError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


def archive_stem(path: Path) -> str | None:
    """Returns an archive's name without its suffixes, or None if it is not an archive."""
    suffix = next((s for s in ARCHIVE_SUFFIXES if path.name.lower().endswith(s)), None)
    return None if suffix is None else path.name[: -len(suffix)]


def unpack_archive(path: Path, config: DataConfig) -> Path:
    """Unpacks an archive into the cache, unless it is there already, and returns the folder."""

    def unpack(folder: Path, limit: SizeLimit) -> None:
        write = _unpack_zip if path.suffix.lower() == ".zip" else _unpack_tar
        try:
            write(path, folder, limit)
        except UnicodeDecodeError:
            raise UserError(
                f"The names in {path} are not UTF-8. Unpack it, and give the folder."
            ) from None
        except (NotImplementedError, RuntimeError):
            raise UserError(
                f"{path} has a password or an unusual compression. Unpack it, and give the folder."
            ) from None
        except (*_DAMAGE, OSError) as error:
            reason = " ".join(str(error).split())[:120]
            raise UserError(
                f"{path} cannot be unpacked: {reason}\n"
                "If it is damaged or cut short, download it again."
            ) from None

    return unpacked(path, [path], unpack, config)


def _inner_name(archive: Path, name: str, folder: Path) -> str:
    """Returns a member's path relative to `folder`, or "" for system files such as .DS_Store."""
    name = posixpath.normpath(name.replace("\\", "/"))
    try:
        # The filter refuses what leads out of the folder, and rewrites an absolute name.
        is_inside = tarfile.data_filter(tarfile.TarInfo(name), str(folder)).name == name
    except tarfile.FilterError:
        is_inside = False
    if not is_inside:
        raise UserError(
            f"{archive} holds {name!r}, which points outside its folder. "
            "Pack it again with relative names."
        )
    return "" if any(map(is_litter, name.split("/"))) else name


def _unpack_zip(path: Path, folder: Path, limit: SizeLimit) -> None:
    # macOS writes UTF-8 names without the flag that says so.
    with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
        wanted = []
        for member in archive.infolist():
            limit.add(member.file_size)  # zipfile reads no more than the size that is stated.
            name = _inner_name(path, member.filename, folder)
            if name and not member.filename.endswith(("/", "\\")):
                member.filename = name
                wanted.append(member)
            else:  # Opening verifies the name, in case damage made it look like a system file's.
                archive.open(member).close()
            if _DIRECTORY_ENTRY in member.comment + member.extra:
                raise zipfile.BadZipFile("its list of files is damaged")
        archive.extractall(folder, bar(wanted, "Unpacking"))


def _unpack_tar(path: Path, folder: Path, limit: SizeLimit) -> None:
    with tarfile.open(path) as archive:
        wanted, links = [], []
        sizes: dict[str, int] = {}
        for member in archive:
            name = _inner_name(path, member.name, folder)
            # tar stores a file's second name as a hard link to its first.
            first = _inner_name(path, member.linkname, folder) if member.islnk() else ""
            size = sizes.get(first, member.size)
            limit.add(size)
            if not name or member.isdir() or name == first:
                continue
            if member.isfile() or first in sizes:
                sizes[name] = size
                wanted.append(member.replace(name=name, linkname=first, deep=False))
            else:
                links.append(member.name)
        _check_end(archive, limit)
        archive.extractall(folder, bar(wanted, "Unpacking"), filter="data")
    if links:
        say(f"Skipped {len(links):,} links or special files in {path}. The first: {links[0]}.")


def _check_end(archive: tarfile.TarFile, limit: SizeLimit) -> None:
    """Checks that only zeros follow the last member. tarfile stops silently at a damaged header.

    Reading to the last byte also verifies a compressed file's checksum.
    """
    archive.fileobj.seek(archive.offset)
    remainder = 0
    while block := archive.fileobj.read(1 << 20):
        if block.strip(b"\0"):
            raise tarfile.ReadError("a file's header is damaged")
        remainder += len(block)
        limit.add(len(block))
    if remainder < tarfile.BLOCKSIZE:
        raise tarfile.ReadError("its end is missing")
