"""Ranges of rows across several zarr arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from streamreg.batch import Batch, Request, Schema
from streamreg.filesystem import REQUESTS_AT_ONCE
from streamreg.sources.base import (
    ARRAY,
    BATCH_BYTES,
    PARTITION_BYTES,
    Mapper,
    Partition,
    Source,
    different_lengths,
)
from streamreg.sources.conventions import group_schema
from streamreg.values import numpy_field

if TYPE_CHECKING:
    from streamreg.sources.chunks import ChunkedArray


def common_length(arrays: Sequence[ChunkedArray]) -> int:
    for array in arrays:
        if array.shape[0] != arrays[0].shape[0]:
            remedy = "If an append is in progress, try again when it is done."
            raise different_lengths(arrays[0].url, arrays[0].shape[0], array.url, array.shape[0], remedy)
    return arrays[0].shape[0]


def _chunk_rows(arrays: Sequence[ChunkedArray]) -> int:
    """The chunk height that most of the bytes have."""
    heights = [array.chunks[0] for array in arrays]
    return max(sorted(set(heights)), key=lambda h: sum(a.row_bytes for a in arrays if a.chunks[0] == h))


def _bounds(start: int, stop: int, height: int, rows: int) -> list[tuple[int, int]]:
    """Pieces of about `rows`, cut at multiples of `height`."""
    step = height * max(1, rows // height)
    edges = [start, *range(start - start % step + step, stop, step), stop]
    return list(pairwise(edges)) if stop > start else []


def cut_rows(arrays: Sequence[ChunkedArray], start: int, stop: int) -> list[tuple[int, int]]:
    most = PARTITION_BYTES // sum(array.row_bytes for array in arrays)
    return _bounds(start, stop, _chunk_rows(arrays), min(most, (stop - start) // 16))


class RowRange(Partition):
    def __init__(self, arrays: dict[str, ChunkedArray], origin: str, start: int, stop: int) -> None:
        self._arrays, self._origin, self._start, self._stop = arrays, origin, start, stop
        self.rows = stop - start
        self.nbytes = self.rows * sum(array.row_bytes for array in arrays.values())
        self.remote = "://" in origin

    def batches(self, request: Request) -> Iterator[Batch]:
        readers = {name: self._arrays[name].reader() for name in request.fields}
        height = _chunk_rows(list(readers.values()))
        # Joining chunks costs a copy, which pays only for small ones, or to have many requests under way.
        rows = (BATCH_BYTES if self.remote else BATCH_BYTES // 8) // request.row_bytes
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            for start, stop in _bounds(self._start, self._stop, height, rows):
                columns = (pool.map if self.remote else map)(methodcaller("rows", start, stop), readers.values())
                yield Batch(dict(zip(readers, columns, strict=True)), stop - start, self._origin, start)


class OpenZarr(Source):
    """A group or array in a store that has no paths, such as memory or a zip file."""

    in_memory = True

    def __init__(self, node: Any) -> None:
        from streamreg.sources.chunks import ChunkedArray

        self.named = hasattr(node, "arrays")
        arrays = dict(sorted(node.arrays())) if self.named else {ARRAY: node}
        self._schema = (
            group_schema(arrays, dict(node.attrs)) if self.named else {ARRAY: numpy_field(node.dtype, node.shape)}
        )
        self.arrays = {name: ChunkedArray(a, f"the zarr array {a.name}", False) for name, a in arrays.items()}

    def schema(self) -> Schema:
        return self._schema

    def partitions(self, request: Request, mapper: Mapper) -> list[Partition]:
        arrays = {name: self.arrays[name] for name in request.fields}
        readers = list(arrays.values())
        parts = [RowRange(arrays, "X", *rows) for rows in cut_rows(readers, 0, common_length(readers))]
        for part in parts:
            part.local = True
        return [*parts]
