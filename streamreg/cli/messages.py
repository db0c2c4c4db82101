"""Exit codes, and the library's messages in the command's words."""

import re
import sys
from enum import IntEnum

from streamreg.errors import ClusterError, ConflictError, DataError


class Exit(IntEnum):
    DONE = 0
    USAGE = 2
    DATA = 3
    CLUSTER = 4
    OUTPUT = 5
    RUNNING = 6
    FAILED = 7
    INTERRUPTED = 130


_CODES = {
    DataError: Exit.DATA,
    ClusterError: Exit.CLUSTER,
    ConflictError: Exit.OUTPUT,
    OSError: Exit.OUTPUT,  # what cannot be read is a DataError
    ValueError: Exit.USAGE,
    ModuleNotFoundError: Exit.USAGE,  # an extra that is not installed
}

# Remedies name Python's arguments.
_FLAGS = {
    r'\bmissing="drop"': "--missing drop",
    r'\bunseen="nan"': "--unseen nan",
    r"\boverwrite=True": "--overwrite",
    r"\bkeep_deleted=True": "--keep-deleted",
    r"\bfeatures=\[\.\.\.\]": "--features",
    r"\b([Cc]all) refresh\(\)": r"\1 update or watch with --refresh",
    r'\bsolver="(\w+)"': r"--set solver=\1",
    r'\bsr\.read_zarr\(path, absent_chunks="fill"\)': "--read absent_chunks=fill",
    r"\bsr\.read_(\w+)\(path\)": r"--format \1",
}


def exit_code(error: Exception) -> Exit | None:
    """None for a fault of the program, which deserves its traceback."""
    return next((code for kind, code in _CODES.items() if isinstance(error, kind)), None)


def reworded(message: object) -> str:
    text = str(message)
    for pattern, flag in _FLAGS.items():
        text = re.sub(pattern, flag, text)
    return text


def complain(kind: str, message: object) -> None:
    print(f"streamreg: {kind}: {reworded(message)}", file=sys.stderr, flush=True)
