"""Unpacks .zip and .tar files into the cache. Only plain files are written, and only there."""

import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import bar, say
from shortcut_core.config.data import DataConfig
from shortcut_core.data.paths.unpacking import Budget, unpacked
from shortcut_core.data.paths.walking import ARCHIVE_SUFFIXES, is_litter

# After a damaged length, zipfile takes the entries that follow for a comment.
_DIRECTORY_ENTRY = b"PK\1\2"
_DAMAGE = (EOFError, ValueError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


def archive_stem(path: Path) -> str | None:
    """An archive's name without its suffixes, or None for any other file."""
    suffix = next((s for s in ARCHIVE_SUFFIXES if path.name.lower().endswith(s)), None)
    return None if suffix is None else path.name[: -len(suffix)]


def unpack_archive(path: Path, config: DataConfig) -> Path:
    """The folder in the cache that holds the archive's files."""

    def unpack(folder: Path, budget: Budget) -> None:
        write = _unpack_zip if path.suffix.lower() == ".zip" else _unpack_tar
        try:
            write(path, folder, budget)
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


def _parts(archive: Path, name: str) -> list[str]:
    """The folders and file that a member's name spells out. Empty for system litter."""
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
    has_drive = any(re.match(r"[A-Za-z]:", part) for part in parts)
    if ".." in parts or name.startswith(("/", "\\")) or has_drive:
        raise UserError(
            f"{archive} holds {name!r}, which points outside its folder. "
            "Pack it again with relative names."
        )
    return [] if any(map(is_litter, parts)) else parts


def _write(source: IO[bytes], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with source, path.open("wb") as target:
        shutil.copyfileobj(source, target)


def _unpack_zip(path: Path, folder: Path, budget: Budget) -> None:
    # macOS writes UTF-8 names without the flag that says so.
    with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
        wanted = []
        for member in archive.infolist():
            budget.spend(member.file_size)  # zipfile reads no more than the size that is stated.
            parts = _parts(path, member.filename)
            if parts and not member.filename.endswith(("/", "\\")):
                wanted.append((member, parts))
            else:  # Opening checks the name, which damage could have turned into litter's.
                archive.open(member).close()
            if _DIRECTORY_ENTRY in member.comment + member.extra:
                raise zipfile.BadZipFile("its list of files is damaged")
        for member, parts in bar(wanted, "Unpacking"):
            _write(archive.open(member), folder.joinpath(*parts))


def _unpack_tar(path: Path, folder: Path, budget: Budget) -> None:
    with tarfile.open(path) as archive:
        wanted, links = [], []
        sizes: dict[str, int] = {}
        for member in archive:
            # tar stores a file's second name as a hard link to its first.
            is_copy = member.islnk() and member.linkname in sizes
            size = sizes[member.linkname] if is_copy else member.size
            budget.spend(size)
            parts = _parts(path, member.name)
            if parts and (member.isfile() or is_copy):
                sizes[member.name] = size
                wanted.append((member, parts))
            elif parts and not member.isdir():
                links.append(member.name)
        _check_end(archive, budget)
        for member, parts in bar(wanted, "Unpacking"):
            if member.islnk():
                source = folder.joinpath(*_parts(path, member.linkname))
                if source != folder.joinpath(*parts):
                    _write(source.open("rb"), folder.joinpath(*parts))
            elif content := archive.extractfile(member):
                _write(content, folder.joinpath(*parts))
    if links:
        say(f"Skipped {len(links):,} links or special files in {path}. The first: {links[0]}.")


def _check_end(archive: tarfile.TarFile, budget: Budget) -> None:
    """tarfile takes a damaged header for the archive's end, where only zeros should remain.

    Reading to the last byte also has a compressed file's checksum checked.
    """
    archive.fileobj.seek(archive.offset)
    remainder = 0
    while block := archive.fileobj.read(1 << 20):
        if block.strip(b"\0"):
            raise tarfile.ReadError("a file's header is damaged")
        remainder += len(block)
        budget.spend(len(block))
    if remainder < tarfile.BLOCKSIZE:
        raise tarfile.ReadError("its end is missing")
