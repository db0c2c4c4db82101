"""Noticing that a local text file is still being written. Cut short, it would still parse."""

import os
import time

import psutil

from streamreg.errors import DataError
from streamreg.filesystem import File, Store

_QUIET_SECONDS, _RECENT_SECONDS = 0.5, 3600
_last_look: tuple[float, set[tuple[str, int]]] = 0, set()


def refuse_unfinished(store: Store, file: File) -> None:
    age = time.time() - file.modified
    if not file.size or age > _RECENT_SECONDS:
        return
    with store.open(file) as handle:
        last_byte = handle.read_at(2, max(0, file.size - 2)).rstrip(b"\0")[-1:]  # in UTF-16 too
    writers, growing = _writers(file), False
    if last_byte in b"\r\n":
        writers.discard(os.getpid())  # such as a NamedTemporaryFile, written and not yet closed
    elif not writers:  # one on another machine, or one that opens the file for each piece
        time.sleep(max(0, min(_QUIET_SECONDS, _QUIET_SECONDS - age)))
        growing = store.stat(file.path) != file
    if writers or growing:
        sign = f"process {min(writers)} has it open" if writers else "it is growing"
        raise DataError(f"{file.path} is still being written: {sign}. Try again when its writer is done.")


def _writers(file: File) -> set[int]:
    """One look at all processes clears every file that was written before it."""
    global _last_look
    path, (then, open_files) = file.target or file.path, _last_look
    if then < file.modified + 0.02 or any(name == path for name, _ in open_files):
        then = time.time()
        open_files = {
            (opened.path, process.pid)
            for process in psutil.process_iter(["open_files"])
            for opened in process.info["open_files"] or ()
            if getattr(opened, "mode", "r") != "r"
        }
        _last_look = then, open_files
    return {pid for name, pid in open_files if name == path}
