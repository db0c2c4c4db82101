"""What sources hand to the design: batches of named columns, as stored."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["number", "boolean", "time", "text", "category", "sparse", "empty", "other"]
NUMERIC_KINDS = ("number", "boolean", "time", "empty")  # "empty" has no type, as it holds only nulls
LABEL_KINDS = ("text", "category")

# An Arrow array, a numpy array of one or two dimensions, a CSR matrix, or Tiles.
Column: TypeAlias = Any


class Tiles(tuple[Any, ...]):
    """A run of columns that is stored as several 2-D arrays side by side."""


class Field(NamedTuple):
    """What a stored column holds."""

    kind: Kind
    width: int | None = None  # None for a single column, else the length of a run of columns
    auxiliary: bool = False  # an index or coordinate: usable by name, but no feature by default


Schema: TypeAlias = dict[str, Field]


@dataclass(frozen=True)
class Request:
    """What a pass needs from a source."""

    fields: Schema
    labels: frozenset[str] = frozenset()  # columns that are only used as categories
    nulls_allowed: bool = True
    # Where the features are "all other columns": every name seen, so that an extra one is noticed.
    known: frozenset[str] | None = field(default=None, repr=False)
    stackable: tuple[str, ...] = field(default=(), repr=False)  # in a block's order; wanted only as float64
    spare_cores: bool = False  # no other task is running, so decoding may take several threads

    @cached_property
    def row_bytes(self) -> int:
        """The size of a decoded row, counting a sparse run as a few dozen entries."""
        return 8 * max(1, sum(64 if f.kind == "sparse" else f.width or 1 for f in self.fields.values()))

    @cached_property
    def times(self) -> list[str]:
        return [name for name, field in self.fields.items() if field.kind == "time"]


class Span(NamedTuple):
    """Consecutive rows of one file, store or argument."""

    origin: str
    start: int
    rows: int


class Stack(NamedTuple):
    """Columns that a source decoded side by side, so that blocks can be cut from them without a copy."""

    names: tuple[str, ...]
    values: Any  # float64 in Fortran order, rows × [1, those columns]


class TableColumns(Mapping[str, Column]):
    """The columns of an Arrow table, which are taken out only if they are asked for."""

    def __init__(self, table: Any) -> None:
        self.table = table

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return dict(zip(self.table.column_names, self.table.columns, strict=True))

    def __getitem__(self, name: str) -> Column:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)


@dataclass
class Batch:
    """A bounded number of consecutive rows."""

    columns: Mapping[str, Column]
    rows: int
    origin: str  # the file, store or argument, for messages
    start: int = 0  # the position of the first row in its origin
    spans: tuple[Span, ...] = ()  # where its rows are from, if several batches were joined
    stack: Stack | None = None

    def sliced(self, rows: slice) -> "Batch":
        columns = {n: Tiles(t[rows] for t in c) if isinstance(c, Tiles) else c[rows] for n, c in self.columns.items()}
        return Batch(columns, len(range(self.rows)[rows]), self.origin, self.start + rows.start)

    def release(self) -> None:
        """Free its memory, whoever still refers to it."""
        self.columns, self.stack = {}, None
