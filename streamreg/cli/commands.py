"""The subcommands. Each returns an exit code, or None if all went well."""

import shlex
import time
import warnings
from argparse import Namespace
from typing import Any

import streamreg as sr
from streamreg.cli.connection import check_tls, connected
from streamreg.cli.inputs import data_of, fit_arguments, saved_model
from streamreg.cli.messages import Exit, complain, exit_code
from streamreg.cli.reports import (
    errors_facts,
    errors_text,
    last_update,
    model_facts,
    model_text,
    plan_text,
    report,
    status_text,
)
from streamreg.filesystem import without_secrets

_TERMS_AFTER_A_FIT = 30


def fit(arguments: Namespace) -> None:
    if arguments.detach and not arguments.scheduler:
        raise ValueError("--detach needs --scheduler: a cluster that outlives this command.")
    job = fit_arguments(arguments) | {"output": arguments.output, "overwrite": arguments.overwrite}
    with connected(arguments):
        if arguments.detach:
            follow = shlex.join(["streamreg", "status", without_secrets(arguments.output)])
            report(arguments, sr.submit(**job)._asdict(), f"The fit is running. To see how it stands: {follow}")
        else:
            facts = model_facts(sr.fit_to(**job))
            report(arguments, facts, model_text(facts, _TERMS_AFTER_A_FIT))


def update(arguments: Namespace) -> None:
    model, data = saved_model(arguments), data_of(arguments)
    with connected(arguments):
        facts = _updated(model, data, arguments, "raise")
    model.save(arguments.model_file)
    report(arguments, facts, _update_text(facts))


def watch(arguments: Namespace) -> None:
    check_tls(arguments)
    saved_model(arguments)  # a mistake in the arguments is not worth outliving
    data = data_of(arguments)
    said: set[str] = set()
    try:
        while True:
            try:
                with connected(arguments):
                    while True:
                        _look(data, arguments, said)
                        time.sleep(arguments.interval)
            except sr.ClusterError as error:
                _say_once([f"{str(error).partition('. ')[0]}. Trying again."], said)
                time.sleep(arguments.interval)
    except KeyboardInterrupt:
        return


def _look(data: Any, arguments: Namespace, said: set[str]) -> None:
    """One round of `watch`. It starts from the file, which someone else may have updated."""
    troubles = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            model = saved_model(arguments)
            facts = _updated(model, data, arguments, "skip")
            if facts["changed"]:
                model.save(arguments.model_file)
                report(arguments, facts, f"{facts['updated']} {_update_text(facts)}")
        except Exception as error:
            if exit_code(error) in (None, Exit.CLUSTER):
                raise
            troubles.append(f"no update for now: {error}")
    _say_once([*(str(warning.message) for warning in caught), *troubles], said)


def _say_once(troubles: list[str], said: set[str]) -> None:
    """A lasting trouble is reported when it starts, not at every look."""
    for trouble in dict.fromkeys(troubles):
        if trouble not in said:
            complain("warning", trouble)
    said.clear()
    said.update(troubles)


def _updated(model: Any, data: Any, arguments: Namespace, unreadable: str) -> dict[str, Any]:
    rows, updated = model.n_samples_seen_, last_update(model)
    if arguments.refresh:
        model.refresh(data)
    else:
        model.partial_fit(data, keep_deleted=arguments.keep_deleted, unreadable=unreadable)
    return {"changed": last_update(model) != updated, "rows_added": model.n_samples_seen_ - rows} | model_facts(model)


def _update_text(facts: dict[str, Any]) -> str:
    change = f"{facts['rows_added']:+,} rows" if facts["changed"] else "Nothing new"
    return f"{change}: {facts['n_samples']:,} rows in all."


def show(arguments: Namespace) -> None:
    model = saved_model(arguments)
    facts = model_facts(model)
    if arguments.summary and arguments.json:
        raise ValueError("--summary is text. For its numbers, call coef_table() in Python.")
    report(arguments, facts, str(model.summary()) if arguments.summary else model_text(facts))


def predict(arguments: Namespace) -> None:
    model, data = saved_model(arguments), data_of(arguments)
    with connected(arguments):
        written = model.predict_to(
            data, arguments.output, keys=arguments.keys, overwrite=arguments.overwrite, unseen=arguments.unseen
        )
    _report_written(arguments, written)


def score(arguments: Namespace) -> None:
    model, data = saved_model(arguments), data_of(arguments)
    with connected(arguments):
        r_squared = model.score(data, sample_weight=arguments.weight, compute=True)
    report(arguments, {"r2": r_squared}, f"R² = {r_squared:.8g}")


def errors(arguments: Namespace) -> None:
    model, data = saved_model(arguments), data_of(arguments)
    cov_type = arguments.cov_type or ("cluster" if arguments.cluster else "nonrobust")
    if data and cov_type == "nonrobust":
        raise ValueError("DATA is read only for --cov-type HC0 to HC3, or --cluster. Add one, or leave DATA out.")
    with connected(arguments):
        table = model.coef_table(cov_type, arguments.cluster, data)
    if table["se"].isna().all():
        complain("warning", " ".join(model.summary().notes))
    report(arguments, errors_facts(table), errors_text(table))


def convert(arguments: Namespace) -> None:
    data = data_of(arguments)
    with connected(arguments):
        written = sr.convert(data, arguments.output, overwrite=arguments.overwrite)
    _report_written(arguments, written)


def _report_written(arguments: Namespace, rows: int) -> None:
    output = without_secrets(arguments.output)
    report(arguments, {"output": output, "rows": rows}, f"Wrote {rows:,} rows to {output}.")


def plan(arguments: Namespace) -> None:
    job = fit_arguments(arguments)
    with connected(arguments):
        planned = sr.plan(**job)
    report(arguments, planned._asdict(), plan_text(planned))


def status(arguments: Namespace) -> Exit:
    with connected(arguments):
        while (found := sr.status(arguments.model_file)).state == "running" and arguments.follow:
            time.sleep(1)
    report(arguments, found._asdict(), status_text(found))
    return {"done": Exit.DONE, "running": Exit.RUNNING}.get(found.state, Exit.FAILED)


def cancel(arguments: Namespace) -> None:
    with connected(arguments):
        found = sr.cancel(arguments.model_file)
    text = "Asked the fit to stop." if found.state == "running" else f"Not running. {status_text(found)}"
    report(arguments, found._asdict(), text)
