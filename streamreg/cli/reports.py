"""What the commands print: text for people, and JSON for programs."""

import json
import math
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from dask.utils import format_bytes

from streamreg.cli.messages import reworded

_OPTIONAL_FACTS = ("rank", "alpha", "l1_ratio", "n_iter", "converged")


def report(arguments: Namespace, facts: dict[str, Any], text: str) -> None:
    if arguments.json:
        print(json.dumps(facts, default=lambda array: array.tolist()), flush=True)
    elif not arguments.quiet:
        print(text, flush=True)


def model_facts(model: Any) -> dict[str, Any]:
    """With several targets, "coef" and "intercept" are keyed by target first."""
    targets, terms = model.target_names_, model.terms_
    coef: Any = [dict(zip(terms, row, strict=True)) for row in model.coef_.reshape(len(targets), -1).tolist()]
    flat = model.coef_.ndim == 1
    return {
        "model": type(model).__name__,
        "target": targets[0] if flat else targets,
        "n_samples": model.n_samples_seen_,
        "n_samples_dropped": model.n_samples_dropped_,
        "intercept": model.intercept_ if flat else dict(zip(targets, model.intercept_.tolist(), strict=True)),
        "coef": coef[0] if flat else dict(zip(targets, coef, strict=True)),
        **{name: vars(model)[f"{name}_"] for name in _OPTIONAL_FACTS if f"{name}_" in vars(model)},
        "updated": last_update(model).isoformat(timespec="seconds"),
        "params": model.get_params(),
    }


def last_update(model: Any) -> Any:
    return model.history_["time"].iloc[-1]


def model_text(facts: dict[str, Any], most_terms: int | None = None) -> str:
    targets, intercept, coef = facts["target"], facts["intercept"], facts["coef"]
    if isinstance(targets, str):
        targets, intercept, coef = [targets], {targets: intercept}, {targets: coef}
    terms = list(coef[targets[0]])
    rows = [["", *targets], ["Intercept", *(f"{intercept[target]:.8g}" for target in targets)]]
    rows += [[term, *(f"{coef[target][term]:.8g}" for target in targets)] for term in terms[:most_terms]]
    dropped = f", {facts['n_samples_dropped']:,} dropped" if facts["n_samples_dropped"] else ""
    unconverged = ", not converged" if facts.get("converged") is False else ""
    lines = [f"{facts['model']} on {facts['n_samples']:,} rows{dropped}{unconverged}", _table(rows)]
    if hidden := len(terms) - len(terms[:most_terms]):
        lines.append(f"... and {hidden:,} more terms, which `streamreg show` prints")
    return "\n".join(lines)


def errors_facts(table: Any) -> dict[str, Any]:
    """By term, and with several targets by target first. What is not defined is None."""
    if table.index.nlevels > 1:
        return {target: errors_facts(table.loc[target]) for target in table.index.unique(0)}
    return dict(table.astype(object).where(table.abs() < math.inf, None).to_dict("index"))


def errors_text(table: Any) -> str:
    names = [": ".join(name) if isinstance(name, tuple) else name for name in table.index]
    rows = ([name, *(f"{value:.6g}" for value in row)] for name, row in zip(names, table.to_numpy(), strict=True))
    return _table([["", *table.columns], *rows])


def plan_text(plan: Any) -> str:
    rows = [
        ["rows", "known only by reading" if plan.rows is None else f"{plan.rows:,}"],
        ["columns", f"{plan.columns:,}"],
        ["decoded size", format_bytes(plan.bytes)],
        ["partitions", f"{plan.partitions:,}"],
        ["tasks", f"{plan.tasks:,}"],
        ["threads", f"{plan.threads:,}"],
        ["solver", f"{plan.solver}, {'one pass' if plan.solver == 'direct' else 'several passes'}"],
        ["memory here", format_bytes(plan.memory)],
    ]
    return _table([*rows, ["memory of a worker", format_bytes(plan.worker_memory)]] if plan.worker_memory else rows)


def status_text(status: Any) -> str:
    if status.state == "running":
        return f"running: {status.progress:.0%} of this pass, {status.updated - status.submitted:,.0f} s in"
    if status.state == "done":
        return f"done: {status.n_samples:,} rows in {status.updated - status.submitted:,.0f} s"
    return f"{status.state}: {reworded(status.error)}" if status.error else str(status.state)


def _table(rows: Sequence[Sequence[str]]) -> str:
    # Names come from the data, and must not drive the terminal.
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, values, others)]) for name, *values in cells)
