"""What sources hand to the design: batches of named columns, as stored."""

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

    @cached_property
    def row_bytes(self) -> int:
        """The size of a decoded row, counting a sparse run as a few dozen entries."""
        return 8 * max(1, sum(64 if f.kind == "sparse" else f.width or 1 for f in self.fields.values()))


@dataclass
class Batch:
    """A bounded number of consecutive rows."""

    columns: dict[str, Column]
    rows: int
    origin: str  # the file, store or argument, for messages
    start: int = 0  # the position of the first row in its origin

    def sliced(self, rows: slice) -> "Batch":
        columns = {n: Tiles(t[rows] for t in c) if isinstance(c, Tiles) else c[rows] for n, c in self.columns.items()}
        return Batch(columns, len(range(self.rows)[rows]), self.origin, self.start + rows.start)
