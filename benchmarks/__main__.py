"""Time streamreg beside its peers and print a Markdown table for each suite."""

import argparse
import importlib
import pkgutil
import re
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import suites
from benchmarks.harness import Case, Data, report, runner

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


def parse_arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="suite", help=f"{', '.join(SUITES)} (default: all)")
    add("--scale", type=float, default=1.0, metavar="F", help="multiply the rows or files by F")
    add("--only", default="", metavar="PATTERN", help="cases whose name matches this regex")
    add("--who", default="", metavar="PATTERN", help="contenders whose name matches this regex")
    add("--quick", action="store_true", help="leave out peers known not to be the fastest")
    add("--timeout", type=float, default=150, metavar="S", help="for one contender (default: 150)")
    add("--prepare", action="store_true", help="generate the datasets and time nothing")
    add("--list", action="store_true", help="name the cases and time nothing")
    add(
        "--data",
        type=Path,
        default=Path(tempfile.gettempdir(), "streamreg-benchmarks"),
        metavar="DIR",
        help="where datasets are kept (default: %(default)s)",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite {', '.join(sorted(unknown))}; choose from {', '.join(SUITES)}")
    return arguments


def run_case(case: Case, data: Data, arguments: argparse.Namespace) -> list[runner.Result]:
    """Measure the chosen contenders, one after another."""
    runner.warm(case.inputs)
    return [
        runner.measure(case, contender, data, arguments.timeout)
        for contender in case.contenders
        if re.search(arguments.who, contender.name) and not (arguments.quick and contender.slow)
    ]


def run_suite(suite: str, arguments: argparse.Namespace) -> list[runner.Result]:
    """List, prepare or time the suite's chosen cases."""
    every_case = importlib.import_module(f"{suites.__name__}.{suite}").CASES
    cases = {name: build for name, build in every_case.items() if re.search(arguments.only, name)}
    data = Data(arguments.data.resolve(), arguments.scale)
    results = []
    if arguments.list:
        for name in cases:
            print(f"{suite}: {name}")
    elif arguments.prepare:
        for build in cases.values():
            build(data)
    elif cases:
        start = time.perf_counter()
        scale = "" if data.scale == 1 else f" (at {data.scale:g} of the stated sizes)"
        print(f"\n## {suite}{scale}\n\n{report.HEADER}")
        for name, build in cases.items():
            of_case = run_case(build(data), data, arguments)
            for row in report.rows(name, of_case):
                print(row, flush=True)
            results += of_case
        print(f"{suite} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
    return results


def main() -> int:
    """Exit with 1 if streamreg failed or was wrong anywhere."""
    arguments = parse_arguments()
    results = [r for suite in arguments.suites or SUITES for r in run_suite(suite, arguments)]
    return int(any(r.contender.role == "streamreg" and r.status != "ok" for r in results))


if __name__ == "__main__":
    sys.exit(main())
