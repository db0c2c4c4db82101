"""A source with arrays beside it, such as y and the weights, matched by position."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from streamreg.batch import Batch, Request, Schema
from streamreg.errors import DataError, some
from streamreg.sources.base import Mapper, Partition, Source, different_lengths
from streamreg.sources.memory import field_of, length, rows_of
from streamreg.values import numpy_field


def _is_chunked(array: Any) -> bool:
    return hasattr(array, "reader")


class _BesidePart(Partition):
    def __init__(self, inner: Partition, request: Request, arrays: dict[str, Any], start: int, stop: int) -> None:
        self._inner, self._inner_request, self._start = inner, request, start
        self._arrays = {name: a if _is_chunked(a) else rows_of(a, start, stop) for name, a in arrays.items()}
        self.rows, self.nbytes, self.local, self.remote = inner.rows, inner.nbytes, inner.local, inner.remote

    def batches(self, request: Request) -> Iterator[Batch]:
        arrays = {name: a.reader() if _is_chunked(a) else a for name, a in self._arrays.items()}
        done = 0
        for batch in self._inner.batches(self._inner_request):
            start, done = done, done + batch.rows
            batch.columns = dict(batch.columns) | {
                name: a.rows(self._start + start, self._start + done) if _is_chunked(a) else rows_of(a, start, done)
                for name, a in arrays.items()
            }
            yield batch


class Beside(Source):
    """`arrays` are columns in memory or `ChunkedArray`s."""

    def __init__(self, inner: Source, arrays: dict[str, Any]) -> None:
        self.inner, self._arrays = inner, arrays
        self.named = inner.named
        self.in_memory = inner.in_memory

    def schema(self) -> Schema:
        fields = {
            n: numpy_field(a.array.dtype, a.shape) if _is_chunked(a) else field_of(a) for n, a in self._arrays.items()
        }
        return self.inner.schema() | fields

    def partitions(self, request: Request, mapper: Mapper) -> list[Partition]:
        request = replace(request, fields={n: field for n, field in request.fields.items() if n not in self._arrays})
        inner = self.inner.partitions(request, mapper)
        if any(part.rows is None for part in inner):
            raise DataError(
                f"the rows of {self.inner} cannot be counted before it is read, so {some(self._arrays)} cannot "
                "be matched with them. Store it as a column there, and pass the column's name."
            )
        total = sum(part.rows or 0 for part in inner)
        for name, array in self._arrays.items():
            if length(array) != total:
                raise different_lengths(str(self.inner), total, name, length(array))
        parts: list[Partition] = []
        start = 0
        for part in inner:
            parts.append(_BesidePart(part, request, self._arrays, start, start + (part.rows or 0)))
            start += part.rows or 0
        return parts

    def __str__(self) -> str:
        return str(self.inner)
