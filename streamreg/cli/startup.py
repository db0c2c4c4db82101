"""Importing the libraries, which is most of a short command's time."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

import streamreg


def imported(command: str) -> Any:
    """The function of a subcommand."""
    gc.disable()  # the collector would search the libraries' objects again and again
    try:
        if command not in ("convert", "status", "cancel"):
            with postponed("scipy.stats"):  # scikit-learn's base classes import it and never use it
                dir(streamreg)  # imports the estimators
        return getattr(import_module("streamreg.cli.commands"), command)
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def postponed(name: str) -> Iterator[None]:
    """Within this, `import name` loads nothing until something is taken from the module.

    importlib's `LazyLoader` will not do: a second `import` statement makes it load.
    """

    def withdraw() -> None:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]

    class StandIn(ModuleType):
        def __getattr__(self, attribute: str) -> Any:
            withdraw()
            return getattr(import_module(name), attribute)

    stand_in = StandIn(name)
    sys.modules.setdefault(name, stand_in)
    try:
        yield
    finally:
        withdraw()
