"""Category columns as codes and labels, and the checks that a column really is a category."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamreg.batch import Column
from streamreg.block import Codes, Floats, Label
from streamreg.design.variables import Variable
from streamreg.errors import DataError, some
from streamreg.values import as_arrow, as_numbers

MOST_LEVELS = 200_000
_LOOKS_NUMERIC = re.compile(r"\s*[-+(]?[$€£]?\s*\.?\d[\d,.' ]*([eE][-+]?\d+)?\s*[%)$€£]?\s*")


def encode_levels(variable: Variable, column: Column, origin: str) -> Codes:
    """Codes for a column's values, with -1 for missing ones."""
    array = as_arrow(column)
    if pa.types.is_dictionary(array.type) and len(array.dictionary) > max(1024, len(array)):
        array = array.dictionary_decode()  # mostly unused levels
    if pa.types.is_null(array.type):
        return Codes(np.full(len(array), -1, np.intp), [])
    if not pa.types.is_dictionary(array.type):
        array = pc.dictionary_encode(as_numbers(array) if pa.types.is_float16(array.type) else array)
    limit_levels(variable, len(array.dictionary), origin)
    labels = _labels(array.dictionary)
    indices = array.indices.cast(pa.int64())
    codes = (indices.fill_null(-1) if indices.null_count else indices).to_numpy()
    if None in labels or len(set(labels)) < len(labels):
        distinct: dict[Label, int] = {}
        recoding = [-1 if label is None else distinct.setdefault(label, len(distinct)) for label in labels]
        codes, labels = np.array([*recoding, -1])[codes], list(distinct)
    return Codes(codes, labels)


def _labels(values: pa.Array) -> list[Label]:
    """Labels that are equal whenever the values are, however each file stored them."""
    kind = values.type
    if kind in (pa.string(), pa.large_string()) or pa.types.is_integer(kind):
        return list(values.to_pylist() if values.null_count else values.to_numpy(zero_copy_only=False).tolist())
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        moments = values.cast(pa.timestamp("us", getattr(kind, "tz", None)), safe=False).cast(pa.timestamp("us"))
        return [moment and moment.isoformat(" ").removesuffix(" 00:00:00") for moment in moments.to_pylist()]
    if pa.types.is_float32(kind):
        values = values.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        values = as_numbers(values)
    labels = (v.decode(errors="backslashreplace") if isinstance(v, bytes) else v for v in values.to_pylist())
    return [None if label != label else str(label) if isinstance(label, dict) else label for label in labels]


def limit_levels(variable: Variable, levels: int, origin: object) -> None:
    if levels > MOST_LEVELS:
        raise _too_many_levels(variable, levels, origin)


def _too_many_levels(variable: Variable, levels: int, origin: object) -> DataError:
    return DataError(
        f"column {variable.name!r} has {levels:,} or more distinct values in {origin}, so it looks like an id and "
        "not a category. Leave it out with features=[...] or a formula, or store it as a number if it is one."
    )


def check_levels(variable: Variable, labels: Sequence[Label], weights: Floats, rows: int, origin: object) -> None:
    """Judge a category on all its rows, so that the verdict does not depend on how they were cut."""
    text = np.array([isinstance(label, str) for label in labels])
    if text.any() and not text.all():
        raise DataError(
            f"column {variable.name!r} is text in some of {origin} and numbers elsewhere. Store it as one kind."
        )
    numeric = np.array([isinstance(label, str) and bool(_LOOKS_NUMERIC.fullmatch(label)) for label in labels], bool)
    if not variable.declared and weights[numeric].sum() > weights.sum() / 2:
        example = labels[int(numeric.argmax())]
        others = [label for label, number in zip(labels, numeric, strict=True) if not number]
        raise DataError(
            f"column {variable.name!r} in {origin} is text that is mostly numbers, such as {example!r}"
            + (f", beside {some(others, 3)}" if others else "")
            + f". Store it as numbers, or write C({variable.name}) in a formula if these are categories."
        )
    if len(labels) >= 100 and len(labels) > 0.9 * rows:
        raise _too_many_levels(variable, len(labels), origin)
