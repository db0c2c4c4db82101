"""xᵀ(XᵀX)⁻¹x for each row: its leverage, and the uncertainty of its prediction."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from streamreg.block import Block, Floats, Mask
from streamreg.design.coding import Coding
from streamreg.inference.inverse import Inverse
from streamreg.passes.predicting import Predictor

_VALUES_AT_ONCE = 1 << 20


def leverages(coding: Coding, inverse: Inverse, block: Block) -> Floats:
    """For rows of weight 1."""
    root, result = inverse.root, np.empty(len(block))
    step = max(1, _VALUES_AT_ONCE // max(1, root.shape[1]))
    for start in range(0, len(block), step):
        whitened = coding.predict(block.take(slice(start, start + step)), root[1:].T, root[0])
        result[start : start + step] = np.einsum("ij,ij->i", whitened, whitened)
    if inverse.own.any():
        result += coding.sparse_features(block).power(2) @ inverse.own[1:]
    return result


def _estimable(coding: Coding, inverse: Inverse, block: Block) -> Mask:
    layout = coding.layout
    places = sparse.eye_array(1 + layout.size, format="csr")
    rows = sparse.csr_array(block.values[:, [0, *layout.columns]]) @ places[[0, *(1 + layout.positions)]]
    return inverse.estimable(rows + coding.sparse_features(block) @ places[1:] if layout.effects else rows)


@dataclass(frozen=True, repr=False)
class Intervals:
    """From a block to rows × targets × [prediction, low, high]."""

    predictor: Predictor
    inverse: Inverse
    margins: Floats  # for each target, σ times the critical value
    new_row: bool  # whether the noise of a new observation is included

    def __call__(self, block: Block) -> Floats:
        coding, inverse = self.predictor.coding, self.inverse
        spread = np.sqrt(leverages(coding, inverse, block) + self.new_row)
        if not inverse.identified.all():
            spread[~_estimable(coding, inverse, block)] = np.nan
        predicted, margin = self.predictor(block), spread[:, None] * self.margins
        return np.stack([predicted, predicted - margin, predicted + margin], axis=-1)
