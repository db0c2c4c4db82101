"""The variables of a model: each turns a batch into numbers or into category codes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.batch import Batch, Column, Tiles
from streamreg.block import Label
from streamreg.errors import DataError
from streamreg.values import as_arrow, as_numbers, is_list


@dataclass(frozen=True)
class Variable:
    """A stored column, or some of a run of columns."""

    name: str  # as it appears in the names of terms
    column: str
    width: int | None = None  # None for a single column
    picks: tuple[int, ...] | None = None  # which columns of a run, if not all
    label: str = ""  # what comes before and after the number in the name of each column of a run
    label_end: str = ""
    categorical: bool = False
    declared: bool = False  # the user said that it is a category, so it may look like numbers
    baseline: Label = None
    order: tuple[Label, ...] | None = None  # the levels that it may have, where the user listed them
    title: str | None = None  # how its coefficients are named, where a formula spells it otherwise than the sums do

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def reads_labels(self) -> bool:
        """Whether its inputs may be read as dictionary codes."""
        return self.categorical

    @property
    def size(self) -> int:
        return len(self.picks) if self.picks else self.width or 1

    def labels(self) -> list[str]:
        """The name of each of its columns."""
        if self.width is None:
            return [self.name]
        return [f"{self.label}{i}{self.label_end}" for i in self.picks or range(self.width)]

    def evaluate(self, batch: Batch) -> Column:
        """Its values, in any of the forms that a batch's columns take."""
        column = batch.columns[self.column]
        if self.width is None:
            return column
        if isinstance(column, pa.Array | pa.ChunkedArray):
            column = self._matrix(as_arrow(column), batch)
        if self.picks is None:
            return column
        return (np.hstack(column) if isinstance(column, Tiles) else column)[:, self.picks]

    def _matrix(self, lists: pa.Array, batch: Batch) -> Any:
        """A column of lists as a 2-D array, with NaN for null."""
        assert self.width
        lengths = pc.list_value_length(lists) if is_list(lists.type) else pa.nulls(0, pa.int32())
        if wrong := lengths.filter(pc.not_equal(lengths, self.width)):
            raise DataError(
                f"column {self.column!r} has a list of {wrong[0]} values in {batch.origin}, and {self.width} "
                "are expected. Lists that are features must all be equally long."
            )
        if lists.null_count == len(lists):
            return np.full((len(lists), self.width), np.nan)
        values = as_numbers(lists.flatten()).to_numpy(zero_copy_only=False).reshape(-1, self.width)
        if not lists.null_count:
            return values
        matrix = np.full((len(lists), self.width), np.nan, np.result_type(values, np.float32))
        matrix[lists.is_valid().to_numpy(zero_copy_only=False)] = values
        return matrix

    def means_the_same(self, other: "Variable") -> bool:
        """Whether a variable of the same name gives the same values for the same rows."""
        return self.categorical == other.categorical

    def state(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Variable":
        tuples: dict[str, Any] = {key: tuple(state[key]) for key in ("picks", "order") if state[key]}
        return cls(**state | tuples)


def shown_name(column: str) -> str:
    """An array that was passed beside X is a column such as <y>, which users know as y."""
    return column[1:-1] if column.startswith("<") and column.endswith(">") else column
