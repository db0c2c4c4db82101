"""Decoding whole row groups a few columns at a time, which stays in cache."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.block import Floats
from streamreg.sources.spare import reusable

_COLUMNS_AT_ONCE_BYTES = 512 << 10


class GroupReader(NamedTuple):
    """Columns are given as the lists of their leaves."""

    reader: pq.ParquetReader
    groups: range
    rows: int

    def table(self, columns: list[list[int]], threads: bool) -> pa.Table:
        if threads or self._step >= len(columns):
            return self._read(columns, threads)
        parts = list(self._parts(columns))
        return pa.table([c for part in parts for c in part.columns], [n for part in parts for n in part.column_names])

    def stack(self, columns: list[list[int]]) -> Floats:
        """Rows × [1, these columns of numbers] in Fortran order, with NaN for null."""
        values = reusable(1 + len(columns), self.rows)
        values[0] = 1
        for row, column in zip(values[1:], (c for part in self._parts(columns) for c in part.columns), strict=True):
            row[:] = column.to_numpy()
        return values.T

    @property
    def _step(self) -> int:
        return max(1, _COLUMNS_AT_ONCE_BYTES // (8 * self.rows + 1))

    def _parts(self, columns: list[list[int]]) -> Iterator[pa.Table]:
        return (self._read(columns[i : i + self._step]) for i in range(0, len(columns), self._step))

    def _read(self, columns: list[list[int]], threads: bool = False) -> pa.Table:
        table = self.reader.read_row_groups(self.groups, [*chain(*columns)], use_threads=threads)
        if columns and len(table) != self.rows:
            raise OSError("its columns differ in length")
        return table
