"""File formats, one a module. Each defines a `StoredSource` as `SOURCE`, and is found by being here."""

import pkgutil
from functools import cache
from importlib import import_module

from streamreg.sources.stored import StoredSource


@cache
def formats() -> dict[str, type[StoredSource]]:
    sources = (import_module(f"{__name__}.{module.name}").SOURCE for module in pkgutil.iter_modules(__path__))
    return {source.format: source for source in sources}
