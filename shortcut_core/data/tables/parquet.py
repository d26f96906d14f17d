"""Parquet files, as Hugging Face publishes image datasets.

Files with images inside are unpacked into the cache as image files and a metadata.jsonl, and are
then read like any other folder.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shortcut_core.base.errors import UserError
from shortcut_core.base.progress import bar, say
from shortcut_core.config.data import DataConfig
from shortcut_core.data.paths.split_names import parse_split, split_in_path
from shortcut_core.data.paths.unpacking import SizeLimit, unpacked

_IMAGE_COLUMNS = ("image", "img")
_BATCH_ROWS = 64


def read_records(path: Path) -> list[dict[str, Any]]:
    """Reads the rows of a file with no images, replacing class numbers with their names."""
    with _opened(path) as stored:
        return list(_records(stored))


def holds_images(path: Path) -> bool:
    """Whether any column holds files' bytes."""
    with _opened(path) as stored:
        return bool(_image_columns(stored))


def unpack_parquet(source: Path, paths: Sequence[Path], config: DataConfig) -> Path:
    """Unpacks the Parquet files `paths` into one folder. `source` is the path the user gave."""
    splits = {path: _split_of(path, source) for path in paths}
    if not any(splits.values()) or source.is_file():
        splits = dict.fromkeys(paths, "train")
    for path in paths:
        if splits[path] is None:
            say(f"Skipped {path}: a Parquet file that is not train, validation or test")
    training = sorted({str(path.parent) for path in paths if splits[path] == "train"})
    if len(training) > 1:
        raise UserError(
            f"{source} has training files in {training[0]} and in {training[1]}. "
            "Give the folder of one of them."
        )
    kept = {path: split for path, split in splits.items() if split}
    columns = {}
    for path in kept:
        with _opened(path) as stored:
            columns[path] = _image_column(path, _image_columns(stored), config)

    def unpack(folder: Path, limit: SizeLimit) -> None:
        for path in kept:
            with _opened(path) as stored:
                groups = map(stored.metadata.row_group, range(stored.metadata.num_row_groups))
                limit.add(sum(g.total_byte_size for g in groups), stored.metadata.num_rows)
        limit.size = 0  # Parquet stores identical images once, so count again while writing.
        for number, (path, split) in enumerate(kept.items()):
            _write_rows(path, columns[path], folder / split, f"part-{number}", limit)

    return unpacked(source, list(kept), unpack, config, variant=sorted(set(columns.values())))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, page_checksum_verification=True) as stored:
            yield stored
    except (pyarrow.ArrowException, OSError, OverflowError, ValueError) as error:
        reason = " ".join(str(error).split())[:120]
        raise UserError(
            f"{path} cannot be read as Parquet: {reason}\n"
            "Download it again. A clone made without git-lfs holds only pointers."
        ) from None


def _split_of(path: Path, source: Path) -> str | None:
    """From the file's name (train-00000-of-00002.parquet) or a folder's (train/0000.parquet)."""
    if named := parse_split(path.stem):
        return named.split
    return split_in_path(path.relative_to(source).parts[:-1])


def _image_columns(stored: Any) -> list[str]:
    from pyarrow import types

    def holds_bytes(kind: Any) -> bool:
        if types.is_struct(kind):
            return any(field.name == "bytes" and holds_bytes(field.type) for field in kind)
        return bool(types.is_binary(kind) or types.is_large_binary(kind))

    return [field.name for field in stored.schema_arrow if holds_bytes(field.type)]


def _image_column(path: Path, columns: Sequence[str], config: DataConfig) -> str:
    for wanted in (config.path_column.casefold(), *_IMAGE_COLUMNS):
        if found := [name for name in columns if name.casefold() == wanted]:
            return found[0]
    if len(columns) != 1:
        raise UserError(
            f"{path} has images in the columns {', '.join(columns)}. Name one with --path_column."
        )
    return columns[0]


def _class_names(stored: Any) -> Mapping[str, Sequence[str]]:
    """Reads the class names, which Hugging Face stores in the file's metadata."""
    metadata = (stored.schema_arrow.metadata or {}).get(b"huggingface", b"{}")
    try:
        features = json.loads(metadata).get("info", {}).get("features", {})
        return {k: f["names"] for k, f in features.items() if isinstance(f, dict) and "names" in f}
    except AttributeError:
        raise ValueError("its description of the columns is damaged") from None


def _records(stored: Any) -> Iterator[dict[str, Any]]:
    names = {column: dict(enumerate(found)) for column, found in _class_names(stored).items()}
    for batch in stored.iter_batches(_BATCH_ROWS):
        for record in batch.to_pylist():
            for column in names.keys() & record.keys():
                if isinstance(record[column], int):  # -1 marks a withheld label.
                    record[column] = names[column].get(record[column])
            yield record


def _write_rows(path: Path, column: str, folder: Path, part: str, limit: SizeLimit) -> None:
    (folder / part).mkdir(parents=True)
    with _opened(path) as stored, (folder / "metadata.jsonl").open("a", encoding="utf-8") as table:
        left_out = _image_columns(stored)
        rows = bar(_records(stored), "Unpacking", stored.metadata.num_rows)
        taken: set[str] = set()
        for number, record in enumerate(rows):
            image = record[column]
            image = image if isinstance(image, dict) else {"bytes": image}
            name = _file_name(image.get("path"), number, taken)
            content = image["bytes"] or b""
            limit.add(len(content), count=0)
            (folder / part / name).write_bytes(content)
            cells = {
                key: value
                for key, value in record.items()
                if key not in left_out and key.casefold() not in ("file_name", "path")
            }
            table.write(json.dumps({"file_name": f"{part}/{name}", **cells}, default=str) + "\n")


def _file_name(original: object, number: int, taken: set[str]) -> str:
    """Returns a safe file name that is close to the original, since names can reveal a shortcut."""
    last = re.split(r"[/\\]", original)[-1] if isinstance(original, str) else ""
    name = re.sub(r"[^\w.() -]", "_", last)[-60:].strip(". ") or f"{number}.image"
    while name.casefold() in taken:
        name = f"{number}-{name}"
    taken.add(name.casefold())
    return name
