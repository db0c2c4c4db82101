"""File formats, one a module, found by being here. Each has a `StoredSource` as `SOURCE`, and a `read_` function."""

import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType

from streamreg.sources.stored import StoredSource


def _modules() -> list[ModuleType]:
    return [import_module(module.name) for module in pkgutil.iter_modules(__path__, f"{__name__}.")]


@cache
def formats() -> dict[str, type[StoredSource]]:
    return {module.SOURCE.format: module.SOURCE for module in _modules()}


@cache
def readers() -> dict[str, Callable[..., StoredSource]]:
    return {
        name: value
        for module in _modules()
        for name, value in vars(module).items()
        if name.startswith("read_") and value.__module__ == module.__name__
    }
