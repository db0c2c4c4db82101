"""From a stored file, compressed or not, to its text."""

import codecs
import glob
import io
import lzma
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from streamreg.errors import DataError, some
from streamreg.filesystem import File, Store
from streamreg.sources.delimited.duck import lent

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".xz": "xz", ".zip": "zip"}
_SAMPLE_CHARACTERS = 128 << 10
_MOST_LINE_CHARACTERS = 4 << 20


class FirstLines(NamedTuple):
    lines: str
    whole: bool
    mixed_breaks: bool


def compression(file: File) -> str | None:
    return COMPRESSIONS.get(os.path.splitext(file.path)[1].lower())


@contextmanager
def _text(store: Store, file: File, encoding: str, whole: bool) -> Iterator[io.TextIOWrapper]:
    url, method = store.url(file.path), compression(file)
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(store.open(file))
            if store.remote:
                stream.will_stream([(0, file.size)]) if whole else stream.will_read([(0, min(file.size, 256 << 10))])
            if method == "zip":
                stream = _only_member(zipfile.ZipFile(stream), url)
            elif method == "xz":
                stream = stack.enter_context(lzma.LZMAFile(stream))
            elif method:
                stream = pa.CompressedInputStream(stream, method)
            yield io.TextIOWrapper(stream, "utf-8-sig" if _is_utf8(encoding) else encoding)
    except UnicodeError as error:
        raise DataError(
            f"{url} is not {encoding} text ({error}). Save it as CSV in UTF-8, or name its encoding, as in "
            'sr.read_csv(path, encoding="cp1252") or "utf-16".'
        ) from None
    except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise DataError(f"cannot read {url}: {error}. Repair it, or try again when its writer is done.") from error


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def _only_member(archive: zipfile.ZipFile, url: str) -> Any:
    names = [name for name in archive.namelist() if not (name.endswith("/") or name.startswith("__MACOSX/"))]
    if len(names) != 1:
        raise DataError(f"{url} holds {len(names)} files, {some(names, 3)}, and must hold one. Unpack it.")
    return archive.open(names[0])


def first_lines(store: Store, file: File, encoding: str) -> FirstLines:
    with _text(store, file, encoding, whole=False) as text:
        lines = text.read(_SAMPLE_CHARACTERS)
        lines += "".join(text.readline(_MOST_LINE_CHARACTERS) for _ in range(16))
        return FirstLines(lines, not text.read(1), isinstance(text.newlines, tuple))


@contextmanager
def readable(store: Store, file: File, encoding: str, mixed_breaks: bool) -> Iterator[tuple[str, str]]:
    """A path and a compression that DuckDB reads. What it cannot decode goes through a temporary file."""
    method = compression(file) or "none"
    if method not in ("none", "gzip", "zstd") or not _is_utf8(encoding) or mixed_breaks:
        with tempfile.TemporaryFile() as spool:
            with _text(store, file, encoding, whole=True) as text:
                shutil.copyfileobj(text, codecs.getwriter("utf-8")(spool))
            with lent(spool, spool.tell()) as path:
                spool.seek(0)
                yield path, "none"
    elif store.remote or glob.has_magic(file.path):
        with store.open(file) as handle, lent(handle, file.size) as path:
            if store.remote:
                handle.will_stream([(0, file.size)])
            yield path, method
    else:
        yield file.path, method
