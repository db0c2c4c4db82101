"""From arguments to the estimator, the data and the saved model that they name."""

import inspect
from argparse import Namespace
from typing import Any

import streamreg as sr
from streamreg.cli.parser import parsed_filters
from streamreg.errors import require_choice, some

_PARAMETERS = ("features", "formula", "alpha", "lam", "fit_intercept", "missing", "half_life", "time_column")


def fit_arguments(arguments: Namespace) -> dict[str, Any]:
    """What `sr.plan`, `sr.fit_to` and `sr.submit` share."""
    if arguments.target is None and arguments.formula is None:
        raise ValueError("name the column to predict with --target, or give a --formula.")
    given = {name: value for name in _PARAMETERS if (value := getattr(arguments, name)) is not None}
    targets, known = arguments.target, models()
    require_choice("--model", arguments.model, *known)
    return {
        "estimator": _called(known[arguments.model], f"--model {arguments.model}", **given | dict(arguments.set)),
        "X": data_of(arguments),
        "y": targets[0] if targets and len(targets) == 1 else targets,
        "sample_weight": arguments.weight,
    }


def models() -> dict[str, Any]:
    """The estimators, by their names in `--model`."""
    classes = (getattr(sr, name) for name in dir(sr) if name[0].isupper())
    return {model.command_name: model for model in classes if hasattr(model, "command_name")}


def data_of(arguments: Namespace) -> Any:
    from streamreg.sources.formats import readers  # here, as `status` and `cancel` read no data

    options = dict(arguments.read) | ({"filters": parsed_filters(arguments.filter)} if arguments.filter else {})
    if not (options or arguments.format):
        return arguments.data or None
    if not arguments.data:
        raise ValueError("--format, --filter and --read need DATA: remembered sources are read as they were.")
    format = arguments.format or _format_of(arguments.data)
    require_choice("--format", format, *(name.removeprefix("read_") for name in sorted(readers())))
    return _called(readers()[f"read_{format}"], f"{format} data", arguments.data, **options)


def saved_model(arguments: Namespace) -> Any:
    try:
        model = sr.load(arguments.model_file)
    except OSError as error:
        raise sr.ModelFileError(f"cannot read the model: {error}. Check the path.") from error
    if not hasattr(model, "coef_"):
        raise sr.ModelFileError("the file holds sums, not a model. Fit an estimator to them in Python, and save that.")
    return model


def _format_of(paths: list[str]) -> str:
    from streamreg.sources.resolve import open_data

    return str(open_data(paths).source.format)  # type: ignore[attr-defined]


def _called(function: Any, subject: str, /, *values: Any, **options: Any) -> Any:
    accepted = list(inspect.signature(function).parameters)[len(values) :]
    if unknown := options.keys() - accepted:
        raise ValueError(f"{subject} takes no {some(sorted(unknown))}. It takes {some(accepted, 30)}.")
    return function(*values, **options)
