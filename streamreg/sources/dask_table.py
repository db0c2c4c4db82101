"""Dask arrays and frames."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from dask import threaded
from dask.base import get_scheduler, optimize
from dask.core import flatten

from streamreg.batch import Field, Request, Schema, Tiles
from streamreg.errors import DataError
from streamreg.sources.base import (
    ARRAY,
    BATCH_BYTES,
    GraphPartition,
    Mapper,
    Partition,
    Source,
    check_schema,
    different_lengths,
)
from streamreg.sources.memory import HeldRows, as_column, field_of, frame_columns, length, require_matrix

_UNORDERED = re.compile("diskshuffle|shuffle-?transfer|hash-join-transfer")  # in the names of tasks
_UNALIGNED = (
    "They are cut differently, and their lengths are unknown. Take both from one frame, "
    "or pass dask arrays after compute_chunk_sizes()."
)
_UNCOUNTED = 2**31 - 1  # the length assumed where it is unknown, so that no two rows share a position


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__") and type(value).__module__.startswith("dask")


def _is_array(collection: Any) -> bool:
    return hasattr(collection, "chunks")


class _Sliceable:
    """A `ChunkedArray` as dask wants it, still refusing absent chunks."""

    dtype = np.dtype(float)

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.ndim = array, array.shape, len(array.shape)

    def __getitem__(self, index: tuple[slice, ...]) -> Any:
        start, stop, _ = index[0].indices(self.shape[0])
        rows = self._array.reader().rows(start, stop)
        return (np.hstack(rows) if isinstance(rows, Tiles) else rows)[(slice(None), *index[1:])]


def as_dask_array(values: Any) -> Any:
    """A column in memory or a `ChunkedArray`, to go with a dask collection."""
    import dask.array as da

    if hasattr(values, "reader"):
        chunks = (values.chunks[0], -1)[: len(values.shape)]
        return da.from_array(_Sliceable(values), chunks, name=False, meta=np.empty((0,) * len(chunks)), fancy=False)
    return da.from_array(values if hasattr(values, "shape") else np.asarray(values), name=False, asarray=False)


def _load(layout: list[tuple[str | None, int]], request: Request, index: int, start: int, *values: Any) -> Partition:
    origin, columns, remaining = f"partition {index} of X", {}, list(values)
    _require_same_order([value.index for value in values if isinstance(value, pd.DataFrame | pd.Series)], origin)
    for name, count in layout:
        blocks, remaining = remaining[:count], remaining[count:]
        if name is None:
            columns.update(frame_columns(blocks[0], request.fields))
        else:
            pieces = [as_column(block, name) for block in blocks]
            columns[name] = pieces[0] if count == 1 else _side_by_side(pieces)
    rows = length(next(iter(columns.values())))
    for name, column in columns.items():
        if length(column) != rows:
            raise different_lengths(origin, rows, f"that of {name}", length(column), _UNALIGNED)
    if rows:
        check_schema({name: field_of(column) for name, column in columns.items()}, request, origin)
    return HeldRows(columns, request.row_bytes, origin, start)


def _require_same_order(indexes: list[Any], origin: str) -> None:
    """The same labels in another order show that X and y were shuffled apart, as by persisting each."""
    for other in indexes[1:]:
        if not other.equals(indexes[0]) and other.sort_values().equals(indexes[0].sort_values()):
            raise DataError(
                f'{origin} and that of y have their rows in different orders. Pass one frame: fit(frame, "y").'
            )


def _side_by_side(pieces: list[Any]) -> Any:
    from scipy import sparse

    return sparse.hstack(pieces, "csr") if sparse.issparse(pieces[0]) else Tiles(pieces)


class _DaskPart(GraphPartition):
    def __init__(
        self, graph: Any, keys: list[Any], load: Callable[..., Partition], rows: int | None, row_bytes: int
    ) -> None:
        self.graph, self.keys, self._load, self.rows = graph, keys, load, rows
        self.nbytes = 4 * BATCH_BYTES if rows is None else rows * row_bytes

    def loader(self) -> Callable[..., Partition]:
        return self._load


class DaskTable(Source):
    """A dask array or frame, and dask collections beside it."""

    def __init__(self, data: Any, beside: dict[str, Any]) -> None:
        self.named = not _is_array(data)
        if not self.named:
            require_matrix(data.shape)
        self.data, self._beside = data, beside

    def with_beside(self, more: dict[str, Any]) -> "DaskTable":
        return DaskTable(self.data, self._beside | more)

    def schema(self) -> Schema:
        own = self._frame_schema() if self.named else {ARRAY: _field(self.data)}
        return own | {name: _field(collection) for name, collection in self._beside.items()}

    def _frame_schema(self) -> Schema:
        require_matrix((0, len(getattr(self.data, "columns", ()))) if self.data.ndim == 2 else (None,))
        return {name: field_of(column) for name, column in frame_columns(self.data._meta_nonempty).items()}

    def partitions(self, request: Request, mapper: Mapper) -> list[Partition]:
        check_schema(self.schema(), request, "X")
        data = self.data
        if self.named:
            data = data[
                [name for name in data.columns if str(name) in request.fields and str(name) not in self._beside]
            ]
        collections: dict[str | None, Any] = {None if self.named else ARRAY: data}
        collections |= {name: c for name, c in self._beside.items() if name in request.fields}
        graph, keys = _graph(collections)
        sizes = _known_sizes(data)
        if not _cut_alike(collections, keys):
            collections, sizes = _recut(collections)
            graph, keys = _graph(collections)
        parts: list[Partition] = []
        start = 0
        for index, row in enumerate(zip(*keys, strict=True)):
            layout = [(name, len(blocks)) for name, blocks in zip(collections, row, strict=True)]
            rows = sizes[index] if sizes else None
            load = partial(_load, layout, request, index, start)
            parts.append(_DaskPart(graph, [key for blocks in row for key in blocks], load, rows, request.row_bytes))
            start += _UNCOUNTED if rows is None else rows
        return parts


def _field(collection: Any) -> Field:
    if not _is_array(collection):
        return field_of(as_column(collection._meta_nonempty, "y"))
    if collection.ndim == 1:
        return Field("number")
    return Field("number" if isinstance(collection._meta, np.ndarray) else "sparse", collection.shape[1])


def _known_sizes(collection: Any) -> list[int] | None:
    known = _is_array(collection) and not np.isnan(collection.shape[0])
    return list(collection.chunks[0]) if known else None


def _graph(collections: dict[str | None, Any]) -> tuple[dict[Any, Any], list[list[list[Any]]]]:
    """One graph for all, and for each collection the keys of each band of rows."""
    graph: dict[Any, Any] = {}
    keys = []
    arrays = iter(optimize(*filter(_is_array, collections.values())))
    alone = len(collections) == 1
    shuffled = not alone and _shuffled_alike(collections)
    for collection in collections.values():
        if _is_array(collection):
            # Optimising drops the futures that hold a persisted array.
            graph.update(item for item in collection.__dask_graph__().items() if type(item[1]).__name__ == "Future")
            collection = next(arrays)
        elif alone:
            collection = collection.optimize()
        else:
            # Simplifying would give X and y a shuffle each, and so their rows in different orders.
            collection = collection.expr.lower_completely() if shuffled else _lowered(collection)
        graph.update(collection.__dask_graph__())
        keys.append([list(flatten([band], list)) for band in collection.__dask_keys__()])
    return graph, keys


def _shuffled_alike(collections: dict[str | None, Any]) -> bool:
    """Whether the rows go through a shuffle, which leaves them in no fixed order. All must then share it."""

    def shuffles(collection: Any) -> frozenset[str]:
        graph = (collection if _is_array(collection) else collection.expr.lower_completely()).__dask_graph__()
        names = {str(key[0] if isinstance(key, tuple) else key) for key in graph}
        return frozenset(name for name in names if _UNORDERED.search(name))

    found = set(map(shuffles, collections.values()))
    if len(found) > 1:
        raise DataError(
            "X and y are not columns of one dask frame, and a merge or shuffle leaves rows in no fixed order, so "
            'they cannot be paired. Pass the whole frame and a column name: fit(frame, "y").'
        )
    return bool(found.pop())


def _lowered(frame: Any) -> Any:
    """Optimised short of fusing, which would repeat steps shared with y and change the partitions."""
    return frame.expr.simplify().lower_completely()


def _cut_alike(collections: dict[str | None, Any], keys: list[list[list[Any]]]) -> bool:
    cuts = [(len(bands), _known_sizes(c)) for c, bands in zip(collections.values(), keys, strict=True)]
    divisions = {c.divisions for c in collections.values() if not _is_array(c) and c.known_divisions}
    return len(divisions) <= 1 and all(cut == cuts[0] for cut in cuts)


def _recut(collections: dict[str | None, Any]) -> tuple[dict[str | None, Any], list[int]]:
    """Cut everything as X is cut. Where lengths are unknown, finding them costs a pass."""
    (first, data), *others = collections.items()
    if _is_array(data):
        data = _sized(data)
        sizes = list(data.chunks[0])
    else:
        sizes = _lengths(_lowered(data))
    recut = {first: data}
    for name, collection in others:
        array = _sized(collection)
        if array.shape[0] != sum(sizes):
            raise different_lengths("X", sum(sizes), str(name), array.shape[0])
        recut[name] = array.rechunk({0: tuple(sizes)})
    return recut, sizes


def _sized(collection: Any) -> Any:
    if _is_array(collection):
        return collection if _known_sizes(collection) else collection.copy().compute_chunk_sizes()
    # Dask's own to_dask_array counts the rows of other partitions than those that it then converts.
    import dask.array as da

    lowered, tail = _lowered(collection.astype(float)), collection._meta.shape[1:]
    name = f"{lowered._name}-values"
    blocks = {(name, i, *(0 for _ in tail)): (np.asarray, key) for i, key in enumerate(lowered.__dask_keys__())}
    chunks = tuple(_lengths(lowered)), *((size,) for size in tail)
    return da.Array(dict(lowered.__dask_graph__()) | blocks, name, chunks, dtype=float)


def _lengths(lowered: Any) -> list[int]:
    lengths = {(f"{lowered._name}-length", i): (len, key) for i, key in enumerate(lowered.__dask_keys__())}
    return list((get_scheduler() or threaded.get)(dict(lowered.__dask_graph__()) | lengths, list(lengths)))
