"""The command line and its help."""

import argparse
import json
import math
from typing import Any

import streamreg

_EPILOG = """examples:
  streamreg fit trips/ --target fare -o fare.streamreg
  streamreg fit s3://bucket/trips/ --formula "fare ~ km + C(zone)" --workers 8 -o fare.streamreg
  streamreg update fare.streamreg
  streamreg predict fare.streamreg new-trips/ --keys trip_id -o fares.parquet

exit codes:
  0 done   2 bad arguments   3 bad data or model file   4 cluster trouble   5 cannot write
  6 a detached fit is still running   7 it failed, was cancelled or is lost   130 interrupted

Object stores take their credentials from the environment, such as AWS_PROFILE."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="streamreg",
        description=streamreg.__doc__,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"streamreg {streamreg.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, *groups: Any) -> Any:
        sub = commands.add_parser(name, help=text, description=f"{text.capitalize()}.", allow_abbrev=False)
        for add_to in groups:
            add_to(sub)
        sub.add_argument("--json", action="store_true", help="print the result as JSON")
        sub.add_argument("-q", "--quiet", action="store_true", help="print only warnings, errors and --json")
        return sub.add_argument

    add = command("fit", "fit a model and save it; after a failure, it resumes", _data, _output, _model, _cluster)
    add("--detach", action="store_true", help="leave the fit running on the --scheduler's cluster")

    command("update", "add the files that are new to a model", _saved, _optional_data, _updating, _cluster)

    add = command("watch", "update a model whenever files arrive", _saved, _optional_data, _updating, _cluster)
    add("--interval", type=_seconds, default=10.0, metavar="SECONDS", help="between looks (default: 10)")

    add = command("show", "print a model's coefficients", _saved)
    add("--summary", action="store_true", help="with standard errors and fit statistics")

    add = command("predict", "write a prediction for each row", _saved, _data, _output, _cluster)
    add("--keys", type=_names, default=[], metavar="A,B", help="columns to copy beside the predictions")
    add("--unseen", choices=["raise", "nan"], default="raise", help="for a level that the fit did not see")

    add = command("score", "print a model's R² on some data", _saved, _data, _cluster)
    add("--weight", metavar="COLUMN", help="the weight of each row (default: rows count equally)")

    add = command("errors", "print standard errors, tests and intervals", _saved, _optional_data, _cluster)
    add("--cov-type", metavar="TYPE", help="nonrobust (the default), or HC0 to HC3, which read the data again")
    add("--cluster", type=_names, metavar="A,B", help="one or two columns to cluster the errors by")

    command("plan", "size up a fit from metadata alone", _data, _model, _cluster)

    command("convert", "rewrite data as parquet, or as zarr if OUTPUT ends in .zarr", _data, _output, _cluster)

    add = command("status", "say how a detached fit stands", _saved, _cluster)
    add("--follow", action="store_true", help="wait until it ends")

    command("cancel", "stop a detached fit, keeping its finished work", _saved, _cluster)
    return parser


def _saved(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_file", metavar="MODEL", help="the path or URL of a model file")


def _data(parser: argparse.ArgumentParser, count: str = "+", more: str = "") -> None:
    parser.add_argument("data", nargs=count, metavar="DATA", help=f"files, folders, globs or URLs{more}")
    add = parser.add_argument_group("reading").add_argument
    add("--format", metavar="NAME", help="such as parquet, csv or zarr (default: told from the files)")
    add(
        "--filter",
        nargs=3,
        action="append",
        default=[],
        metavar=("COLUMN", "OP", "VALUE"),
        help="use only such rows, as in: --filter year '>=' 2025 (repeatable)",
    )
    add("--read", **_SETTINGS, help="an argument of sr.read_csv or its like, as in: --read 'delimiter=;' (repeatable)")


def _optional_data(parser: argparse.ArgumentParser) -> None:
    _data(parser, "*", " (default: the sources that the model remembers)")


def _output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, help="the path or URL to write")
    parser.add_argument("--overwrite", action="store_true", help="replace OUTPUT if it exists")


def _model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("-t", "--target", type=_names, metavar="Y", help="the column to predict, or several with commas")
    add("--features", type=_names, metavar="A,B", help="default: all other columns")
    add("--formula", help='such as "fare ~ km + C(zone)", in place of --target and --features')
    add("--weight", metavar="COLUMN", help="the weight of each row")
    add("--model", default="ols", metavar="NAME", help="such as ridge, lasso-cv, elastic-net or sgd (default: ols)")
    add("--alpha", type=float, help="the penalty, as in scikit-learn's class of that name")
    add("--lam", type=float, help="for ridge: the penalty per row, in place of --alpha")
    add("--no-intercept", dest="fit_intercept", action="store_false", default=None, help="fit through the origin")
    add("--missing", choices=["raise", "drop"], help="for rows with nulls or NaN (default: raise)")
    add("--half-life", type=_value, metavar="AGE", help="forget old rows: a duration such as 30D, or so many updates")
    add("--time-column", metavar="COLUMN", help="the time of each row, for a half-life that is a duration")
    add("--set", **_SETTINGS, help="any other parameter of the estimator, as in: --set max_iter=20 (repeatable)")


def _updating(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--refresh", action="store_true", help="follow rewritten and deleted files too")
    add("--keep-deleted", action="store_true", help="files that are gone were deleted for good: keep their rows")


def _cluster(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where it runs (default: on this machine's threads)")
    place = group.add_mutually_exclusive_group().add_argument
    place("--scheduler", metavar="ADDRESS", help="a dask scheduler, such as tls://head:8786")
    place("--workers", type=_count, metavar="N", help="start N worker processes on this machine")
    add = group.add_argument
    add("--tls-ca-file", metavar="PEM", help="the authority that signed the scheduler's certificate")
    add("--tls-cert", metavar="PEM", help="this client's certificate")
    add("--tls-key", metavar="PEM", help="its private key")
    add("--wait", type=_seconds, metavar="SECONDS", help="the longest wait for a worker (default: 600)")


def parsed_filters(conditions: list[list[str]]) -> list[tuple[str, str, Any]]:
    return [(column, operator, _value(value)) for column, operator, value in conditions]


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _value(text: str) -> Any:
    """A number, boolean, list or the like if it reads as JSON, and otherwise text."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name.replace("-", "_"), _value(value)


_SETTINGS: dict[str, Any] = {"type": _setting, "action": "append", "default": [], "metavar": "NAME=VALUE"}


def _seconds(text: str) -> float:
    if not isinstance(value := _value(text), int | float) or not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"expected a positive number of seconds, not {text!r}")
    return value


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, not {text!r}")
    return int(text)
