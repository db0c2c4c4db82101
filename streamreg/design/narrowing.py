"""The design of a model that is fitted from existing sums."""

from dataclasses import replace
from typing import Any

from streamreg.batch import Field
from streamreg.design.choice import Options, choose_design, with_targets
from streamreg.design.design import Design
from streamreg.design.formulas.computed import Computed
from streamreg.design.formulas.wilkinson import sides
from streamreg.design.table import Table
from streamreg.design.variables import Variable
from streamreg.errors import DataError, some


def narrowed(whole: Design, features: Any, formula: str | None, y: Any, missing: str) -> Design:
    """A design for some of the features and targets of another. It keeps the other's where none are named."""
    # What the sums computed can be asked for by name, as if it were stored.
    held = {
        v.name: v for v in (*whole.variables.values(), *whole.targets) if v.name not in whole.schema and not v.picks
    }
    schema = whole.schema | {
        name: Field("category" if v.categorical else "number", v.width, auxiliary=True) for name, v in held.items()
    }
    targets = [target.name for target in whole.targets]
    if not y and not (formula is not None and sides(formula)[0]):
        y = targets[0] if whole.flat_target else targets
    table = Table(schema, whole.named, y or None, whole.weight, "these sums")
    missing = "drop" if "drop" in (missing, whole.missing) else missing
    if features is None and formula is None:
        if table.target_names == targets and isinstance(y, str) == whole.flat_target:
            return whole if whole.missing == missing else replace(whole, missing=missing)
        design = replace(with_targets(whole, table), missing=missing)
        if both := [name for name in table.target_names if any(name in v.inputs for v in whole.variables.values())]:
            raise DataError(f"{some(both)} is a feature in these sums. To make it the target, name the features too.")
    else:
        design = choose_design(table, Options(features, formula, missing, whole.forgetting, whole.folds))
    found = {name: _as_held(v, [*whole.variables.values(), *whole.targets]) for name, v in design.variables.items()}
    if len({v.name for v in found.values()}) < len(found):
        raise DataError(f"{some(found)} name one term of these sums twice. Spell it one way throughout.")
    return replace(
        design,
        schema=whole.schema,
        variables={v.name: v for v in found.values()},
        terms=tuple(tuple(found[name].name for name in term) for term in design.terms),
        targets=tuple(
            replace(_as_held(t, [*whole.targets, *whole.variables.values()]), title=None) for t in design.targets
        ),
    )


def _as_held(wanted: Variable, held: list[Variable]) -> Variable:
    """The variable under the name that the sums know it by, and with what it learned there."""
    if not isinstance(wanted, Computed) and wanted.width and any(v.column == wanted.column for v in held):
        return wanted  # the columns of a run are matched one by one
    alike = [v for v in held if _source(v) == _source(wanted) or v.name == wanted.column]
    for variable in alike:
        if variable.categorical and wanted.categorical:
            chosen = wanted if wanted.column != variable.name or wanted.column == variable.column else variable
            declared = variable.declared or wanted.declared
            return replace(variable, title=wanted.name, declared=declared, baseline=chosen.baseline, order=chosen.order)
        if not (variable.categorical or wanted.categorical):
            return variable if variable.width else replace(variable, title=wanted.name)
    # A boolean column is a category in a formula, and a number among features.
    if same := [v for v in alike if v.name == wanted.name]:
        return same[0]
    names = some(variable.name for variable in held)
    raise DataError(f"these sums lack the term {wanted.name}: they have {names}. Accumulate them again with it.")


def _source(variable: Variable) -> Any:
    return variable.node if isinstance(variable, Computed) else (variable.column, variable.picks)
