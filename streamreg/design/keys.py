"""Columns that say which rows belong together, such as clusters, as one 64-bit key for each row."""

from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamreg.batch import Column
from streamreg.block import Mask
from streamreg.values import arrow_field, as_arrow, as_numbers

Keys: TypeAlias = NDArray[np.uint64]


def keys_of(column: Column) -> tuple[Keys, Mask]:
    """Each row's key, and whether its value is missing.

    Equal values get equal keys however a file stored them: a whole number is its own key, and text is hashed.
    """
    array = as_arrow(column)
    kind = array.type
    if pa.types.is_dictionary(kind):
        if not len(array.dictionary) or len(array.dictionary) > len(array):
            return keys_of(array.dictionary_decode())
        keys, missing = keys_of(array.dictionary)
        codes = array.indices.fill_null(0).to_numpy()
        return keys[codes], missing[codes] | array.indices.is_null().to_numpy(zero_copy_only=False)
    if pa.types.is_decimal(kind) and kind.precision > 15:  # more digits than float64 tells apart
        array = array.cast(pa.string())
    missing = pc.is_null(array, nan_is_null=True).to_numpy(zero_copy_only=False)
    if arrow_field(array.type).kind == "text":
        labels = array.cast(pa.large_binary()).fill_null(b"").to_numpy(zero_copy_only=False)
        return pd.util.hash_array(labels, categorize=False), missing
    numbers = as_numbers(array).fill_null(0).to_numpy()
    if numbers.dtype.kind != "f":
        return numbers.astype(np.uint64), missing
    numbers = numbers.astype(float)
    whole = (numbers == np.rint(numbers)) & (np.abs(numbers) < 2.0**63)
    integers = np.where(whole, numbers, 0).astype(np.int64).view(np.uint64)
    return np.where(whole, integers, scrambled(numbers.view(np.uint64))), missing


def scrambled(keys: Keys) -> Keys:
    """A fixed one-to-one map after which no pattern is left (the finaliser of SplitMix64)."""
    keys = (keys ^ (keys >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> 27)) * np.uint64(0x94D049BB133111EB)
    keys ^= keys >> np.uint64(31)
    return keys
