"""From batches to the rows that gradient methods multiply by: dense columns first, then all sparse ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from streamreg.batch import Batch
from streamreg.block import Block, Floats, Ints
from streamreg.design.coding import Coding
from streamreg.design.design import Design
from streamreg.design.encode import encode, large_block_rows
from streamreg.solvers.rows import Rows


@dataclass(frozen=True, repr=False)
class RowReader:
    design: Design  # the model's, adapted to the source
    coding: Coding

    def blocks(self, batch: Batch) -> Iterator[Block]:
        return encode(self.design, batch, large_block_rows(self.design))  # few rows, if they are very wide

    def rows(self, block: Block) -> Rows | None:
        """The rows of a block that have any weight."""
        if block.weights is not None and not block.weights.all():
            block = block.take(np.flatnonzero(block.weights))
        if not len(block):
            return None
        layout, matrix = self.coding.layout, block.sparse
        split = len(layout.columns)
        in_a_run = np.array_equal(layout.columns, np.arange(1, 1 + split))
        dense = block.values[:, 1 : 1 + split] if in_a_run else block.values[:, layout.columns]
        if split < 512 and not dense.flags.forc:
            dense = dense.copy()  # once, and not at every product
        if layout.effects:
            whole = self.coding.sparse_features(block)
            parts = whole.data, self._places[whole.indices] - split, whole.indptr
            matrix = sparse.csr_array(parts, shape=(len(block), layout.size - split))
        return Rows(
            dense, matrix, block.values[:, layout.targets], block.weights, None, block.precision[layout.columns]
        )

    def inward(self, coef: Floats) -> Floats:
        """Coefficients as a model holds them (targets × features), as the solvers do (features × targets)."""
        return np.ascontiguousarray(coef[:, self.order].T if self.coding.layout.effects else coef.T)

    def outward(self, coef: Floats) -> Floats:
        return np.ascontiguousarray((coef[self._places] if self.coding.layout.effects else coef).T)

    @cached_property
    def order(self) -> Ints:
        """For each column of the rows, its coefficient in the model."""
        layout = self.coding.layout
        return np.concatenate([layout.positions, np.delete(np.arange(layout.size), layout.positions)])

    @cached_property
    def _places(self) -> Ints:
        return np.argsort(self.order)

    def places_in(self, wider: "RowReader") -> Ints:
        """Where each column of the rows stands once further levels have columns too."""
        mine, theirs = self.coding.names(), wider.coding.names()
        place = {theirs[position]: column for column, position in enumerate(wider.order)}
        return np.array([place[mine[position]] for position in self.order], np.intp)
