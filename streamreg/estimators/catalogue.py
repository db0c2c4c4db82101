"""The public estimators. A class is one by being in this folder and having a `command_name`."""

import pkgutil
from functools import cache
from importlib import import_module

import streamreg.estimators
from streamreg.estimators.base import LinearModel


@cache
def estimators() -> dict[str, type[LinearModel]]:
    """By the name of the class."""
    found = pkgutil.iter_modules(streamreg.estimators.__path__, "streamreg.estimators.")
    values = (value for module in found for value in vars(import_module(module.name)).values())
    classes = (value for value in values if isinstance(value, type) and issubclass(value, LinearModel))
    return {model.__name__: model for model in classes if "command_name" in vars(model)}
