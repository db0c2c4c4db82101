"""Noticing a spreadsheet's last row of totals, which would otherwise be fitted as data."""

import math
import re
from collections import defaultdict
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_LABEL = re.compile(r"(grand |sub-?)?(totals?|sum|average|mean)\s*:?", re.IGNORECASE)
_LEAST_ROWS = 5  # among fewer, a sum is easily chance: 1, 2, 3


class Totals:
    """It is shown each batch, and asked at the end."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._sizes: defaultdict[str, int] = defaultdict(int)
        self._last: dict[str, Any] = {}

    def add(self, columns: dict[str, pa.Array]) -> None:
        self._last = dict(columns)
        for name, column in columns.items():
            if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
                self._sums[name] += pc.sum(column).as_py() or 0
                if self._sizes[name] < _LEAST_ROWS:
                    self._sizes[name] += pc.sum(pc.not_equal(column, 0)).as_py() or 0

    def evidence(self) -> str | None:
        for column in self._last.values():
            label = column[-1].as_py()
            if isinstance(label, str) and _LABEL.fullmatch(label) and column.to_pylist().count(label) == 1:
                return f"is called {label!r}"
        last = {name: value for name in self._sums if (value := self._last[name][-1].as_py())}
        summed = [
            name
            for name, value in last.items()
            if self._sizes[name] >= _LEAST_ROWS
            and math.isfinite(value)
            and math.isclose(2 * value, self._sums[name], rel_tol=1e-4)
        ]
        if summed and (len(summed) == len(last) or len(summed) > max(1, len(last) / 2)):
            return f"holds the sum of column {summed[0]!r}"
        return None
