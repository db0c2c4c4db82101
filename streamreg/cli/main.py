"""Running a subcommand, and turning what goes wrong into a message and an exit code."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from streamreg.cli.messages import Exit, complain, exit_code
from streamreg.cli.parser import build_parser
from streamreg.cli.startup import imported


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    # Batch systems stop a job with SIGTERM. As an interrupt, it saves the checkpoint and stops the cluster's work.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.showwarning = lambda message, *_, **__: complain("warning", message)
    logging.lastResort.setFormatter(logging.Formatter("streamreg: %(message)s"))  # type: ignore[union-attr]
    try:
        code = imported(arguments.command)(arguments)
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
