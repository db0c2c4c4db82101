"""Arrays and frames that are in memory: numpy, scipy sparse, pandas, polars and Arrow."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from streamreg.batch import Batch, Column, Field, Request, Schema, Tiles
from streamreg.errors import DataError, some
from streamreg.sources.base import (
    ARRAY,
    BATCH_BYTES,
    PARTITION_BYTES,
    Mapper,
    Partition,
    Source,
    check_schema,
)
from streamreg.sparse import row_range
from streamreg.values import arrow_field, numpy_field


def length(column: Column) -> int:
    column = column[0] if isinstance(column, Tiles) else column
    return int(column.shape[0]) if hasattr(column, "shape") else len(column)


def rows_of(column: Column, start: int, stop: int) -> Column:
    if isinstance(column, Tiles):
        return Tiles(tile[start:stop] for tile in column)
    if isinstance(column, np.ndarray):
        return column[start:stop]
    if sparse.issparse(column):
        return row_range(column, start, stop)
    return column if stop - start == length(column) else column[start:stop]


def field_of(column: Column) -> Field:
    if isinstance(column, Tiles):
        return Field("number", sum(tile.shape[1] for tile in column))
    if isinstance(column, np.ndarray):
        return numpy_field(column.dtype, column.shape)
    if sparse.issparse(column):
        return Field("sparse", column.shape[1])
    field = arrow_field(column.type)
    if field.width == 0 and len(column):
        return field._replace(width=pc.list_value_length(column[:1])[0].as_py() or 0)
    return field


def as_column(values: Any, name: str) -> Column:
    """Anything like an array of numbers, as a column of a batch."""
    if isinstance(values, pd.Series):
        values = _pandas_column(values, name)
    elif isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    elif is_frame(values):
        values = np.column_stack([np.asarray(column) for column in frame_columns(values).values()])
    if sparse.issparse(values):
        return sparse.csr_array(values)
    if isinstance(values, pa.Array | pa.ChunkedArray | Tiles):
        return values
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise ValueError("Complex data not supported")
        if array.dtype == object and array.ndim:
            array = np.where(pd.isna(array), np.nan, array)
        elif array.dtype == object:
            raise ValueError(f"it is a {type(values).__name__}")
        return array if array.dtype.kind in "fiubmM" and array.itemsize <= 8 else array.astype(float)
    except (ValueError, OverflowError) as error:
        raise DataError(f"{name} is not an array of numbers: {error}. For categories, pass a frame.") from error


def _pandas_column(series: pd.Series, name: str) -> Column:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiubc":
        return series.to_numpy(float if series.dtype.kind == "f" and series.dtype.itemsize > 8 else None)
    try:
        return pa.array(series.sparse.to_dense() if isinstance(series.dtype, pd.SparseDtype) else series)
    except OverflowError:
        return series.to_numpy(float, na_value=np.nan)
    except pa.ArrowException as error:
        raise DataError(f"column {name!r} mixes types ({error}). Convert it to numbers or to text.") from error


def is_frame(value: Any) -> bool:
    return isinstance(value, pd.DataFrame | pa.Table | pa.RecordBatch) or (
        hasattr(value, "to_arrow") and hasattr(value, "columns")
    )


def frame_columns(frame: Any, only: Any = None) -> dict[str, Column]:
    """The columns of a frame by name, without a copy where that is possible."""
    if not isinstance(frame, pd.DataFrame | pa.Table | pa.RecordBatch):
        wide = [name for name, kind in frame.schema.items() if str(kind).endswith("Int128")]  # Arrow has none
        frame = frame.cast(dict.fromkeys(wide, float)).to_arrow()
    pandas = isinstance(frame, pd.DataFrame)
    names = [str(name) for name in (frame.columns.tolist() if pandas else frame.column_names)]
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise DataError(f"X has several columns called {some(repeated)}. Rename them.")
    columns = (column for _, column in frame.items()) if pandas else frame.columns
    pairs = [(n, column) for n, column in zip(names, columns, strict=True) if only is None or n in only]
    return {name: _lenient(column, name) if pandas else column for name, column in pairs}


def _lenient(series: pd.Series, name: str) -> Column:
    """A column that cannot be converted is an error only if a model asks for it."""
    try:
        return _pandas_column(series, name)
    except DataError:
        return np.empty(len(series), "V0")


class HeldRows(Partition):
    """Columns that are at hand."""

    local = True

    def __init__(self, columns: dict[str, Column], row_bytes: int, origin: str = "X", start: int = 0) -> None:
        self._columns, self._origin, self._start = columns, origin, start
        self.rows = self._rows = length(next(iter(columns.values())))
        self.nbytes = self._rows * row_bytes

    def batches(self, request: Request) -> Iterator[Batch]:
        step = max(8192, BATCH_BYTES // request.row_bytes)
        for start in range(0, self._rows, step):
            stop = min(start + step, self._rows)
            columns = {name: rows_of(self._columns[name], start, stop) for name in request.fields}
            yield Batch(columns, stop - start, self._origin, self._start + start)


class MemoryTable(Source):
    in_memory = True

    def __init__(self, data: Any) -> None:
        self.named = is_frame(data)
        self.columns = frame_columns(data) if self.named else {ARRAY: as_column(data, "X")}
        self._schema = {name: field_of(column) for name, column in self.columns.items()}
        if not self.named:
            require_matrix(self.columns[ARRAY].shape if hasattr(self.columns[ARRAY], "shape") else (len(data),))
        elif isinstance(data, pa.Table | pa.RecordBatch):
            for name in (data.schema.pandas_metadata or {}).get("index_columns", []):
                if isinstance(name, str) and name in self._schema:
                    self._schema[name] = self._schema[name]._replace(auxiliary=True)

    def schema(self) -> Schema:
        return self._schema

    def partitions(self, request: Request, mapper: Mapper) -> list[Partition]:
        check_schema(self._schema, request, "X")
        columns = {name: self.columns[name] for name in request.fields}
        rows = length(next(iter(columns.values())))
        step = max(
            8192,
            min(PARTITION_BYTES // request.row_bytes, max(-(-rows // 16), (2 << 20) // request.row_bytes)),
        )
        return [
            HeldRows(
                {n: rows_of(c, start, min(start + step, rows)) for n, c in columns.items()},
                request.row_bytes,
                "X",
                start,
            )
            for start in range(0, rows, step)
        ]


def require_matrix(shape: tuple[Any, ...]) -> None:
    if len(shape) != 2:
        raise DataError(
            f"X must have two dimensions, rows by columns, and has shape {shape}. "
            "Reshape your data with X.reshape(-1, 1) if it has a single feature."
        )
    if not shape[1]:
        raise DataError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
