"""DuckDB, which finds a file's delimiter and cuts its lines into cells."""

import atexit
import io
import re
import uuid
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache, lru_cache
from threading import Lock, get_ident
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem

_MOST_THREADS = 8
_BUFFER_BYTES, _MOST_LINE_BYTES = 16 << 20, 4 << 20
_lock = Lock()
_lent: dict[str, tuple[Any, int]] = {}


class _Shared:
    """DuckDB's threads each seek and then read, with no lock, so each needs a position of its own."""

    def __init__(self, file: Any) -> None:
        self._file, self._lock = file, Lock()
        self._positions: dict[int, int] = {}

    def seek(self, position: int) -> None:
        self._positions[get_ident()] = position

    def tell(self) -> int:
        return self._positions.get(get_ident(), self._file.tell())

    def read(self, size: int) -> bytes:
        with self._lock:
            # With no seek before it, a read carries on from the last, whichever thread made that.
            self._file.seek(self._positions.pop(get_ident(), self._file.tell()))
            return bytes(self._file.read(size))

    def close(self) -> None:
        """The lender closes it."""


class _LentFiles(AbstractFileSystem):  # type: ignore[misc]
    """Open Python files, as DuckDB sees them. So it needs no extension and no credentials."""

    protocol = "streamreg"

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "size": _lent[self._strip_protocol(path)][1], "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.now()

    def open(self, path: str, *_: Any, **__: Any) -> Any:
        return _lent[self._strip_protocol(path)][0]


@contextmanager
def lent(file: Any, size: int) -> Iterator[str]:
    """A path by which DuckDB reads this file."""
    _lent[name := uuid.uuid4().hex] = _Shared(file), size
    try:
        yield f"streamreg://{name}"
    finally:
        del _lent[name]


@cache
def _database() -> Any:
    import duckdb  # here, as it slows the start of every other fit
    from dask.system import CPU_COUNT

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**offline, "temp_directory": "", "threads": min(CPU_COUNT, _MOST_THREADS)})
    database.execute("SET GLOBAL enable_external_file_cache = false")
    database.register_filesystem(_LentFiles())
    atexit.register(_close, database)
    return database


def _close(database: Any) -> None:
    """A connection that outlives the interpreter makes DuckDB print pages of leaks."""
    database.close()
    _database.cache_clear()


@contextmanager
def _cursor() -> Iterator[Any]:
    """Its failures are ValueErrors, cut down to what concerns the file."""
    import duckdb

    with _lock:
        cursor = _database().cursor()
    try:
        cursor.execute("SET enable_progress_bar = false")
        yield cursor
    except (duckdb.Error, OSError) as error:
        cause = re.split(r"\n\s*(?:Possible|Column \S+ is being|The search space|file = )", str(error))[0]
        raise ValueError(re.sub(r"^(\w[\w ]* Error: )+", "", cause).strip()) from None
    finally:
        cursor.close()


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_literal, value)) + "]"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)


@lru_cache(maxsize=64)
def sniff_delimiter(lines: str) -> str:
    data = lines.encode()
    with lent(io.BytesIO(data), len(data)) as path, _cursor() as cursor:
        options = "all_varchar=true, ignore_errors=true, quote='\"', comment=''"
        return str(cursor.sql(f"SELECT Delimiter FROM sniff_csv({_literal(path)}, {options})").fetchall()[0][0])


def read_cells(
    path: str, types: dict[str, str], wanted: list[str], rows: int, **dialect: Any
) -> Generator[pa.RecordBatch, None, None]:
    """The wanted columns in order, without blank rows. Names must be plain words."""
    options = {
        "auto_detect": False,
        "header": False,
        "hive_partitioning": False,
        "strict_mode": True,
        "quote": '"',
        "escape": '"',
        "buffer_size": _BUFFER_BYTES,
        "max_line_size": _MOST_LINE_BYTES,
        "columns": types,
        **dialect,
    }
    filled = " OR ".join(f"{name} IS NOT NULL" for name in types)
    arguments = ", ".join(f"{key} = {_literal(value)}" for key, value in options.items())
    with _cursor() as cursor:
        query = f"SELECT {', '.join(wanted)} FROM read_csv({_literal(path)}, {arguments}) WHERE {filled}"
        yield from cursor.sql(query).to_arrow_reader(rows)
