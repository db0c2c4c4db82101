"""Running a subcommand, and turning what goes wrong into a message and an exit code."""

import gc
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import streamreg
from streamreg.cli.messages import Exit, complain, exit_code
from streamreg.cli.parser import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    # Batch systems stop a job with SIGTERM. As an interrupt, it saves the checkpoint and stops the cluster's work.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.showwarning = lambda message, *_, **__: complain("warning", message)
    logging.lastResort.setFormatter(logging.Formatter("streamreg: %(message)s"))  # type: ignore[union-attr]
    try:
        code = _imported(arguments.command)(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        complain("error", "interrupted.")
        return Exit.INTERRUPTED
    except BrokenPipeError:  # whoever read the output, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.DONE
    except Exception as error:
        if (code := exit_code(error)) is None:
            raise
        complain("error", error)
    return int(code or Exit.DONE)


def _imported(command: str) -> Any:
    """The collector would take a fifth of the start-up, searching the libraries' objects again and again."""
    gc.disable()
    try:
        if command not in ("convert", "status", "cancel"):
            dir(streamreg)  # imports the estimators
        return getattr(import_module("streamreg.cli.commands"), command)
    finally:
        gc.freeze()
        gc.enable()
