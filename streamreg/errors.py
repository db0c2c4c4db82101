"""The errors and warnings that users meet."""

import sys
import traceback
import warnings
from collections.abc import Iterable
from importlib import import_module
from itertools import takewhile
from types import ModuleType


class DataError(ValueError):
    """The data cannot be used as given. The message names the place and the remedy."""


class ModelFileError(DataError):
    """A saved model or checkpoint is damaged, too new, or belongs to another fit."""


class ConflictError(RuntimeError):
    """Another process saved the model file after this one read it."""


class ClusterError(RuntimeError):
    """The cluster cannot do the work: a worker is unfit for it, none came, or the scheduler is lost."""


class RankWarning(UserWarning):
    """Some columns depend on others, so the fit is the minimum-norm one among many."""


class SkippedWarning(UserWarning):
    """An update left out a file that cannot be read yet."""


def some(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message, cutting a long list short."""
    names = list(names)
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def require_choice(name: str, value: object, *choices: str) -> None:
    if value not in choices:
        *first, last = (f'"{choice}"' for choice in choices)
        raise ValueError(f"{name} must be {', '.join(first)} or {last}, not {value!r}.")


def missing_values(name: str, count: int | None, origin: object) -> DataError:
    values = "missing values" if count is None else f"{count:,} missing value{'s' * (count != 1)}"
    return DataError(
        f'column {name!r} has {values} (null or NaN) in {origin}. Pass missing="drop" to leave those rows out.'
    )


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line, however deep in the package this is."""
    frames = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = sum(1 for _ in takewhile(lambda module: module.startswith("streamreg."), frames))
    warnings.warn(message, category, stacklevel=inside + 1)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module.partition('.')[0]}, which comes with streamreg's {extra!r} extra. "
            f'In the streamreg folder, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
