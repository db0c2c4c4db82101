"""What xarray means by the attributes that it writes to zarr (the CF conventions)."""

import base64
import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from streamreg.batch import Field, Schema
from streamreg.errors import DataError
from streamreg.values import numpy_field

# Attributes of the tables that streamreg writes. AUXILIARY is also a key in parquet's metadata.
ORDER, AUXILIARY, CATEGORY = "streamreg_columns", "streamreg_auxiliary", "streamreg_category"

_TIME_UNITS = re.compile(r"(\w+?)s? since (.+)")
_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")


def _dimensions(array: Any) -> tuple[str, ...]:
    return tuple(array.attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None) or ())


def _time_units(array: Any) -> re.Match[str] | None:
    return _TIME_UNITS.fullmatch(str(array.attrs.get("units"))) if _dimensions(array) else None


def _field(array: Any) -> Field:
    if array.ndim == 1 and (_time_units(array) or _duration_unit(array)):
        return Field("time")
    if array.attrs.get(CATEGORY):
        return Field("category")
    if array.ndim == 1 and array.attrs.get("dtype") == "bool":
        return Field("boolean")
    return numpy_field(array.dtype, array.shape)


def _duration_unit(array: Any) -> str | None:
    return str(array.attrs.get("units")) if str(array.attrs.get("dtype")).startswith("timedelta64") else None


def _seconds(ticks: Any, unit: str) -> Any:
    nanoseconds = pd.Timedelta(1, unit).value
    return ticks * (nanoseconds / 1e9) if nanoseconds >= 1e9 else ticks / (1e9 / nanoseconds)


def group_schema(arrays: dict[str, Any], attributes: dict[str, Any]) -> Schema:
    """Coordinates are no features by default, and nor are variables that do not run along the rows."""
    listed = (str(attrs.get("coordinates", "")) for attrs in (attributes, *(a.attrs for a in arrays.values())))
    coordinates = {name for text in listed for name in text.split()}
    coordinates |= {name for name, array in arrays.items() if _dimensions(array) == (name,)}
    leading = Counter(_dimensions(array)[:1] for name, array in arrays.items() if name not in coordinates)
    rows = leading.most_common(1)[0][0] if leading else ()
    coordinates |= set(attributes.get(AUXILIARY, ()))
    schema = {}
    for name in dict.fromkeys([*(name for name in attributes.get(ORDER, ()) if name in arrays), *arrays]):
        array = arrays[name]
        kind, width, _ = _field(array)
        along_rows = array.ndim > 0 and (not rows or not _dimensions(array) or _dimensions(array)[:1] == rows)
        off_axis = not along_rows and not set(rows) & set(_dimensions(array))
        schema[name] = Field(kind if along_rows else "other", width, name in coordinates or off_axis)
    return schema


def _fill_values(array: Any) -> list[Any]:
    # In format 2, xarray keeps its marker of missing values in zarr's own fill value.
    fill = array.fill_value if array.metadata.zarr_format == 2 else array.attrs.get("_FillValue")
    if isinstance(fill, str):
        fill = np.frombuffer(base64.b64decode(fill), "<f8")[0]
    values = [v for value in (fill, array.attrs.get("missing_value")) if value is not None for v in np.ravel(value)]
    if (_time_units(array) or _duration_unit(array)) and array.dtype == np.int64:
        values.append(np.iinfo(np.int64).min)  # NaT
    return [array.dtype.type(value) for value in values if value == value]


def decoding(array: Any) -> list[Any]:
    """Everything beside the chunks that decides what an array's values are."""
    keys = ("_FillValue", "missing_value", "_Unsigned", "scale_factor", "add_offset", "calendar")
    times = array.attrs["units"] if _time_units(array) or _duration_unit(array) else None
    return [str(array.dtype), str(array.fill_value), times, *map(array.attrs.get, keys)]


def decoded(stored: Any, array: Any) -> Any:
    """The values that stored numbers stand for: NaN for the fill value, scaled and offset, or times."""
    if stored.dtype.kind in "TOU" and (array.attrs.get(CATEGORY) or "missing_value" in array.attrs):
        text = pa.array(stored.astype(object), pa.string(), mask=stored == array.attrs.get("missing_value"))
        return text.dictionary_encode() if array.attrs.get(CATEGORY) else text
    if not _dimensions(array) or stored.dtype.kind not in "fiu":
        return stored
    values = stored
    if str(array.attrs.get("_Unsigned")).lower() == "true" and stored.dtype.kind == "i":
        values = stored.view(f"u{stored.dtype.itemsize}")
    if fills := _fill_values(array):
        values = np.where(np.isin(stored, fills), np.nan, values)
    scale, offset = array.attrs.get("scale_factor", 1), array.attrs.get("add_offset", 0)
    if (scale, offset) != (1, 0):
        values = values.astype(float) * scale + offset
    if units := _time_units(array):
        if (calendar := array.attrs.get("calendar", "standard")) not in _CALENDARS:
            raise DataError(f"column {array.basename!r} has dates of the {calendar} calendar. Store them as numbers.")
        return _seconds(values.astype(float), units[1]) + pd.Timestamp(units[2]).timestamp()
    if unit := _duration_unit(array):
        return _seconds(values.astype(float), unit)
    return values
