"""Columns that are spelled in folder names, such as `trips/day=2026-03-02/`."""

import re
from collections.abc import Collection
from datetime import date, datetime
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from streamreg.batch import Field, Kind, Schema
from streamreg.errors import DataError

_NULL = "__HIVE_DEFAULT_PARTITION__"
_NUMBER = re.compile(r"-?\d{1,18}(\.\d+)?")
_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")


@lru_cache(maxsize=1024)
def folder_values(folder: str) -> dict[str, str | None]:
    pairs = (name.split("=", 1) for name in folder.split("/") if "=" in name[1:])
    return {unquote(key): None if text == _NULL else unquote(text) for key, text in pairs}


def parse(text: str | None, kind: Kind) -> Any:
    """The value of a folder name's text; ValueError if it is not of that kind."""
    if text is None or kind in ("text", "category"):
        return text
    if kind == "boolean" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if kind == "number" and _NUMBER.fullmatch(text):
        return float(text) if "." in text else int(text)
    if kind == "time" and _TIME.fullmatch(text):
        return date.fromisoformat(text) if len(text) == 10 else datetime.fromisoformat(text)
    raise ValueError(text)


def _kind(texts: Collection[str]) -> Kind:
    kinds: tuple[Kind, ...] = ("number", "time", "boolean")
    for kind in kinds:
        try:
            # zip=01234 and zip=1234 must stay apart.
            if len({parse(text, kind) for text in texts}) == len(texts):
                return kind
        except ValueError:
            continue
    return "text"


def hive_schema(folders: Collection[str], roots: Collection[str]) -> Schema:
    """A key that is part of the path the user gave, and the same everywhere, is no feature by default."""
    texts: dict[str, set[str | None]] = {}
    for folder in folders:
        for key, text in folder_values(folder).items():
            texts.setdefault(key, set()).add(text)
    given = {key for root in roots or folders for key in folder_values(root)}
    return {
        key: Field(_kind([t for t in seen if t is not None]), auxiliary=key in given and len(seen) == 1)
        for key, seen in texts.items()
    }


def hive_value(path: str, key: str, kind: Kind) -> Any:
    text = folder_values(path.rpartition("/")[0])[key]
    try:
        return parse(text, kind)
    except ValueError:
        raise DataError(
            f"column {key!r} is {text!r} in the path of {path}, and holds {kind} values elsewhere. Rename the folder."
        ) from None


def constant_column(value: Any, rows: int) -> pa.Array:
    if isinstance(value, str):
        return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [value])
    return pa.repeat(value, rows)
