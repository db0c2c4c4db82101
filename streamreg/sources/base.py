"""What every source offers: a schema, and partitions that yield batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from streamreg.batch import LABEL_KINDS, NUMERIC_KINDS, Batch, Request, Schema
from streamreg.errors import DataError, some

BATCH_BYTES = 16 << 20
PARTITION_BYTES = 128 << 20

# The one column of a source that is a bare array. Its features are called x0, x1 and so on.
ARRAY = "X"


class Partition(ABC):
    """A picklable piece of work: some rows of a source, and the way to read them."""

    __slots__ = ()
    rows: int | None  # None where only reading can tell
    nbytes: int  # about how much it decodes to
    local = False  # its data is in this process, so it is reduced here
    remote = False  # reading it mostly waits on a network

    @abstractmethod
    def batches(self, request: Request) -> Iterator[Batch]:
        """The rows in order, with the columns of `request`."""

    def __repr__(self) -> str:
        # Workers log the arguments of failed tasks, and a partition may hold credentials.
        return f"<{type(self).__name__}>"


class GraphPartition(Partition):
    """Rows that a dask graph computes. The engine calls `loaded` with the values of `keys`."""

    graph: Any
    keys: list[Any]

    @abstractmethod
    def loader(self) -> Callable[..., Partition]:
        """A picklable function from the values of `keys` to a partition that holds them."""

    def batches(self, request: Request) -> Iterator[Batch]:
        raise TypeError("only the engine can read a dask partition")


class Mapper(Protocol):
    """Calls a function on each item, where the data is. The engine provides it."""

    def __call__(self, function: Callable[[Any], Any], items: Sequence[Any], remote: bool) -> list[Any]: ...


class Source(ABC):
    """A table that is read lazily."""

    in_memory = False
    named = True  # False for a bare array

    @abstractmethod
    def schema(self) -> Schema: ...

    @abstractmethod
    def partitions(self, request: Request, mapper: Mapper) -> list[Partition]:
        """Cut the rows into partitions, in order, from metadata alone."""

    def __str__(self) -> str:
        return "X"


def check_schema(schema: Schema, request: Request, origin: object) -> None:
    """Refuse a file or frame whose columns are not those that a pass needs."""
    if absent := [name for name in request.fields if name not in schema]:
        raise DataError(
            f"column {some(absent)} is absent from {origin}, which has {some(schema, 20)}. "
            "Add it there, or name only columns that all the data has."
        )
    for name, needed in request.fields.items():
        found = schema[name]
        if found == needed or needed.kind == "other":
            continue
        kinds = (
            LABEL_KINDS if needed.kind in LABEL_KINDS else ("time",) if needed.kind == "time" else ("number", "boolean")
        )
        same_kind = found.kind in (*kinds, "empty", needed.kind)
        recoded = (
            name in request.labels
            and "category" in (found.kind, needed.kind)
            and found.kind in (*NUMERIC_KINDS, "category")
        )
        if not (same_kind or recoded):
            raise DataError(
                f"column {name!r} holds {found.kind} values in {origin}, and {needed.kind} values elsewhere. "
                "Store it as one kind, or leave it out of the model."
            )
        if found.width != needed.width and not (found.width == 0 and needed.width):
            raise DataError(
                f"column {name!r} is {found.width or 1} wide in {origin}, and {needed.width or 1} elsewhere."
            )
    if request.known is not None and (
        extra := [n for n, f in schema.items() if n not in request.known and not f.auxiliary]
    ):
        raise DataError(
            f"column {some(extra)} is in {origin} but absent from the first file. "
            "Pass features=[...] to name the columns to use."
        )


def different_lengths(name: str, rows: int, other: str, other_rows: int, remedy: str = "") -> DataError:
    return DataError(
        f"{name} has {rows:,} rows and {other} has {other_rows:,}: inconsistent numbers of samples. "
        + (remedy or "Give one value for each row.")
    )
