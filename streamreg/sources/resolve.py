"""From whatever the user passed as X, y and sample_weight to one source."""

import os
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import pandas as pd

from streamreg.errors import DataError, some
from streamreg.sources.base import ARRAY, Source
from streamreg.sources.beside import Beside
from streamreg.sources.dask_table import DaskTable, as_dask_array, is_dask
from streamreg.sources.dask_zarr import require_chunks
from streamreg.sources.formats import formats
from streamreg.sources.formats.zarr import ZarrTable, is_zarr, located
from streamreg.sources.listing import Location, Paths
from streamreg.sources.memory import MemoryTable, as_column
from streamreg.sources.ranges import OpenZarr
from streamreg.sources.stored import StoredSource
from streamreg.sources.stream import Stream, items_of

# What arrays passed beside X are called, in messages and in a model that is updated later.
TARGET, WEIGHT = "<y>", "<sample_weight>"


class Data(NamedTuple):
    source: Source
    targets: str | list[str] | None  # column names, as given
    weight: str | None


def open_data(X: Any, y: Any = None, sample_weight: Any = None) -> Data:
    y = y.tolist() if isinstance(y, pd.Index) and _is_names(y.tolist()[:1]) else y
    X, y, sample_weight = map(_unlabelled, (X, y, sample_weight))
    if (items := items_of(X)) is not None:
        first = list(islice(items, 1))
        if not _is_names(first, os.PathLike):
            return _open_stream(chain(first, items), y, sample_weight)
        X = sorted([*first, *items])  # from Path.glob
    if lazy := is_dask(X):
        require_chunks(X, y, sample_weight)
    source = DaskTable(X, {}) if lazy else _open(X)
    names: dict[str, Any] = {TARGET: None, WEIGHT: None}
    beside: dict[str, Any] = {}
    for name, value in ((TARGET, y), (WEIGHT, sample_weight)):
        if _is_names(value) and source.named:
            names[name] = value if isinstance(value, str) else list(value)
        elif name == TARGET and (columns := _named_targets(value, source)):
            names[name] = columns
            beside |= {column: _open_beside(value[column], column, source) for column in columns}
        elif value is not None:
            names[name], beside[name] = name, _open_beside(value, name, source)
    return Data(_joined(source, beside) if beside else source, names[TARGET], names[WEIGHT])


def _unlabelled(value: Any) -> Any:
    """The dask array inside an xarray DataArray, which would otherwise be loaded whole."""
    return value.data if type(value).__name__ == "DataArray" and is_dask(value.data) else value


def _named_targets(y: Any, source: Source) -> list[str]:
    """The columns of a y that is a frame of several, so that later calls match them by name."""
    names = list(getattr(y, "column_names", None) or getattr(y, "columns", ()))
    usable = len(set(names)) == len(names) > 1 and _is_names(names) and not source.schema().keys() & names
    return names if usable else []


def require_addable(source: Source) -> None:
    """Refuse stored rows that no ledger could keep track of."""
    if isinstance(source.inner if isinstance(source, Beside) else source, OpenZarr):
        raise DataError(
            "X is zarr in a store without paths, so an update cannot tell which rows it has counted. "
            "Keep it in a folder or on an object store, or pass the new rows as arrays."
        )
    if isinstance(source, Beside) and isinstance(source.inner, StoredSource):
        raise DataError(
            f"{source} is stored and its y or weights are in memory, so an update cannot tell which rows it has "
            "counted. Store them beside X and name them, or pass the new rows of X from memory too."
        )


def with_columns(data: Data, arrays: dict[str, Any]) -> Data:
    """The data with further arrays or dask collections beside it."""
    opened = {name: v if is_dask(v) else as_column(v, name) for name, v in arrays.items()}
    return data._replace(source=_with_beside(data.source, opened)) if arrays else data


def from_spec(spec: dict[str, Any], storage_options: dict[str, Any] | None) -> StoredSource:
    return formats()[spec["format"]](spec["paths"], storage_options, **spec["options"])


def _is_names(value: Any, kinds: Any = str) -> bool:
    listed = isinstance(value, list | tuple) and bool(value) and all(isinstance(item, kinds) for item in value)
    return listed or isinstance(value, kinds)


def _open(X: Any) -> Source:
    source: Source
    if isinstance(X, Source):
        source = X.relisted() if isinstance(X, StoredSource) else X
    elif _is_names(X, str | os.PathLike):
        source = _open_paths(X)
    elif is_zarr(X):
        source = located(X) or OpenZarr(X)
    elif type(X) is dict or getattr(getattr(X, "dtype", None), "names", None):
        return MemoryTable(pd.DataFrame(X))
    elif hasattr(X, "data_vars"):
        raise DataError("X is an xarray Dataset. Pass the path of its zarr store, or X.to_dask_dataframe().")
    else:
        return MemoryTable(X)
    if isinstance(source, StoredSource):
        source.location.require_present(source.listing)
    return source


def _open_paths(paths: Paths) -> StoredSource:
    location = Location(paths)
    listing = location.read()
    found = [name for name, kind in formats().items() if kind.recognises(listing)]
    if len(found) > 1 and listing.named and "zarr" not in found:
        raise DataError(
            f"{location} are files of the formats {some(found)}. Fit one, and add the other with partial_fit."
        )
    # Zarr's chunks have no suffix, like some parquet files. Each format refuses a folder that holds another.
    source = formats()["zarr" if "zarr" in found else found[-1] if found else "parquet"](paths)
    source.listing = listing
    return source


def _open_beside(value: Any, name: str, source: Source) -> Any:
    if is_dask(value):
        return value
    if isinstance(value, str) and not os.path.exists(value) and "://" not in value:
        raise DataError(f"{source} is an array, so it has no column {value!r}. Pass an array as {name.strip('<>')}.")
    if isinstance(value, Source | str | os.PathLike) or is_zarr(value):
        opened = _open(value)
        if isinstance(opened, OpenZarr) and not opened.named:
            return opened.arrays[ARRAY]
        if not isinstance(opened, ZarrTable):
            raise DataError(f"{name.strip('<>')} must be an array or the name of a column of X, not {opened}.")
        opened.only_array()
        return opened
    column = as_column(value, name.strip("<>"))
    if getattr(column, "ndim", 1) not in (1, 2):
        raise DataError(f"{name.strip('<>')} must have one value for each row, and has shape {column.shape}.")
    return column


def _joined(source: Source, beside: dict[str, Any]) -> Source:
    if isinstance(source, ZarrTable) and all(isinstance(value, ZarrTable) for value in beside.values()):
        return source.with_beside(beside)
    beside = {name: value.only_array() if isinstance(value, ZarrTable) else value for name, value in beside.items()}
    if any(map(is_dask, beside.values())) and not (source.in_memory or isinstance(source, DaskTable)):
        if not isinstance(source, ZarrTable):
            raise DataError(f"a dask collection cannot be matched with the rows of {source}. Pass a column name.")
        source = DaskTable(as_dask_array(source.only_array()), {})
    return _with_beside(source, beside)


def _with_beside(source: Source, beside: dict[str, Any]) -> Source:
    if isinstance(source, DaskTable):
        return source.with_beside({name: v if is_dask(v) else as_dask_array(v) for name, v in beside.items()})
    return Beside(source, {name: as_column(v.compute(), name) if is_dask(v) else v for name, v in beside.items()})


def _open_stream(items: Iterator[Any], y: Any, sample_weight: Any) -> Data:
    """From an iterator of frames, or of (X, y) or (X, y, sample_weight)."""
    if not all(value is None or _is_names(value) for value in (y, sample_weight)):
        raise DataError("X is read as a stream of batches, so pass column names, or yield (X, y) for each batch.")
    given = y, sample_weight
    opened = (
        open_data(*item, *given[len(item) - 1 :]) if isinstance(item, tuple) else open_data(item, *given)
        for item in items
    )
    if (first := next(opened, None)) is None:
        raise DataError("the iterator is empty or used up, so there are no rows.")

    def alike(data: Data) -> Source:
        if (data.targets, data.weight) != (first.targets, first.weight):
            raise DataError("the batches of X differ in their target or weights. Give them alike in every batch.")
        return data.source

    return first._replace(source=Stream(first.source, map(alike, opened)))
