"""Replacing a file whole, and only if nobody else has replaced it meanwhile."""

import os
import shutil
from contextlib import suppress

from filelock import FileLock

from streamreg.errors import ConflictError
from streamreg.filesystem import Store


def replace_revision(store: Store, path: str, data: bytes, expected: bytes | None) -> None:
    """Write `data` unless the file exists and no longer starts with `expected`. None expects nothing."""
    if store.remote:
        return _replace_remote(store, path, data, expected)
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    # The system lifts the lock if its holder is killed, and the next holder overwrites what it left.
    temporary = os.path.join(folder, f".{name}.tmp")
    with FileLock(os.path.join(folder, f".{name}.lock")):
        _require_unchanged(store, path, expected)
        try:
            with open(temporary, "wb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(path, temporary)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, path)
        except OSError as error:  # a full disk names no file
            raise OSError(error.errno, error.strerror, path) from error
        finally:
            with suppress(FileNotFoundError):
                os.remove(temporary)


def _replace_remote(store: Store, path: str, data: bytes, expected: bytes | None) -> None:
    """An object appears whole or not at all. On S3 the server also checks that it is the one compared."""
    condition = {}
    if "s3" in store.fs.protocol:
        condition["chunksize"] = max(len(data), 5 << 20)  # in one request: a multipart upload takes no condition
        with suppress(FileNotFoundError):
            if expected is not None:
                condition["IfMatch"] = store.fs.info(path, refresh=True)["ETag"]
    _require_unchanged(store, path, expected)
    try:
        store.fs.pipe_file(path, data, **condition)
    except OSError:
        _require_unchanged(store, path, expected)
        raise


def _require_unchanged(store: Store, path: str, expected: bytes | None) -> None:
    with suppress(FileNotFoundError):
        if expected is not None and store.fs.cat_file(path, start=0, end=len(expected)) != expected:
            raise ConflictError(
                f"{store.url(path)} was saved by someone else after this model read it, and saving now would lose "
                "their work. Load it again and repeat the update, or save under another name."
            )
