"""Arrays that are read a few rows at a time: in memory, on disk, or as views of one another."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

T = TypeVar("T")
U = TypeVar("U")

CHUNK_BYTES = 8 << 20
_TABLE_ROWS = 4096
_MAPPED_ROWS = 512  # The system maps many pages around each of some scattered rows.


class Rows(Protocol):
    """The part of a NumPy array that the project relies on. Keys are slices or index arrays."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, key: Any, /) -> np.ndarray: ...


class DiskRows:
    """A .npy file that is memory-mapped for each read, so memory use stays constant."""

    def __init__(self, path: Path) -> None:
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        self.path = path
        self.shape: tuple[int, ...] = mapped.shape
        self._dtype, self._offset = mapped.dtype, mapped.offset
        self._order: Any = "F" if np.isfortran(mapped) else "C"

    def __getitem__(self, key: Any) -> np.ndarray:
        if isinstance(key, np.ndarray) and key.dtype.kind == "i" and len(key) > _MAPPED_ROWS:
            return np.concatenate([self[key[part]] for part in slices(len(key), _MAPPED_ROWS)])
        path = str(self.path)  # NumPy would resolve a Path on the disk, at every read.
        mapped = np.memmap(path, self._dtype, "r", self._offset, self.shape, self._order)
        return np.asarray(mapped[key]) if isinstance(key, np.ndarray) else np.array(mapped[key])


@dataclass(frozen=True)
class ComputedRows:
    """Rows that are computed on demand, by calling `compute` on their positions."""

    shape: tuple[int, ...]
    compute: Callable[[np.ndarray], np.ndarray]

    def __getitem__(self, key: Any) -> np.ndarray:
        positions = np.arange(*key.indices(self.shape[0])) if isinstance(key, slice) else key
        return self.compute(np.asarray(positions))


def subset(rows: Rows, positions: np.ndarray) -> Rows:
    """Returns a lazy view of the rows at `positions`."""
    return ComputedRows((len(positions), *rows.shape[1:]), lambda asked: rows[positions[asked]])


def subsets(rows: Rows, size: int) -> Iterator[Rows]:
    """Yields lazy views of all the rows, `size` at a time."""
    return (subset(rows, np.arange(part.start, part.stop)) for part in slices(rows.shape[0], size))


def concatenated(parts: Sequence[Rows]) -> Rows:
    """Returns a lazy view of the parts' rows, concatenated."""
    starts = np.cumsum([0, *(part.shape[0] for part in parts)])
    empty = parts[0][:0]

    def gather(asked: np.ndarray) -> np.ndarray:
        rows = np.empty((len(asked), *empty.shape[1:]), empty.dtype)
        for part, start, stop in zip(parts, starts, starts[1:], strict=False):
            inside = (start <= asked) & (asked < stop)
            rows[inside] = part[asked[inside] - start]
        return rows

    return ComputedRows((int(starts[-1]), *empty.shape[1:]), gather)


def side_by_side(parts: Sequence[Rows]) -> Rows:
    """Returns a lazy view of tables [N, k] with the same rows, with their columns joined."""
    shape = parts[0].shape[0], sum(part.shape[1] for part in parts)
    return ComputedRows(shape, lambda asked: np.hstack([part[asked] for part in parts]))


def in_parts(function: Callable[[np.ndarray], np.ndarray], table: Rows) -> np.ndarray:
    """Applies a row-wise function to a table [N, k], a few thousand rows at a time."""
    return np.concatenate([function(table[part]) for part in slices(table.shape[0], _TABLE_ROWS)])


def slices(count: int, size: int) -> list[slice]:
    """Divides `count` rows into slices of `size`. The last may be shorter."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def chunks(rows: Rows) -> Iterator[np.ndarray]:
    """Yields all the rows, a few megabytes at a time."""
    return (rows[part] for part in _chunk_slices(rows))


def map_chunks(function: Callable[[np.ndarray], T], rows: Rows) -> Iterator[T]:
    """Yields `function` of each of the `chunks`, in order. Two threads read and compute them."""
    with ThreadPoolExecutor(2) as pool:
        yield from pool.map(lambda part: function(rows[part]), _chunk_slices(rows))


def _chunk_slices(rows: Rows) -> list[slice]:
    return slices(rows.shape[0], max(1, CHUNK_BYTES // max(1, int(np.prod(rows.shape[1:])))))


def write_rows(path: Path, parts: Iterable[np.ndarray]) -> None:
    """Writes one .npy file from parts whose total length is not known beforehand."""
    header: dict[str, Any] = {}
    count = 0
    with path.open("wb") as file:
        for part in parts:
            if not header:
                header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(part))
                np.lib.format.write_array_header_1_0(file, header)
            file.write(np.ascontiguousarray(part).data)
            count += len(part)
        # NumPy pads headers so that the first dimension can grow in place.
        file.seek(0)
        np.lib.format.write_array_header_1_0(
            file, header | {"shape": (count, *header["shape"][1:])}
        )


def prefetched(make: Callable[[T], U], keys: Iterable[T]) -> Iterator[U]:
    """Yields make(key) for each key, computing the next one in a background thread."""
    with ThreadPoolExecutor(1) as pool:
        waiting = None
        for key in keys:
            ready, waiting = waiting, pool.submit(make, key)
            if ready is not None:
                yield ready.result()
        if waiting is not None:
            yield waiting.result()
