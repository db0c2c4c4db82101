"""From the user's options and a source's schema to a design."""

from dataclasses import replace
from typing import Any, NamedTuple

from streamreg.batch import Field
from streamreg.design.design import Design, Forgetting
from streamreg.design.folds import Folds
from streamreg.design.formulas.model import read_targets, read_terms
from streamreg.design.formulas.text import refusal
from streamreg.design.formulas.wilkinson import sides
from streamreg.design.table import Table
from streamreg.design.variables import Variable
from streamreg.errors import DataError, require_choice, some

_DENSE_UP_TO = 256  # narrower sparse input is cheaper to treat as dense


class Options(NamedTuple):
    features: Any = None
    formula: str | None = None
    missing: str = "raise"
    forgetting: Forgetting | None = None
    folds: Folds | None = None
    keep_sparse: bool = False  # whether the solver can use wide sparse features as they are


def choose_design(table: Table, options: Options) -> Design:
    require_choice("missing", options.missing, "raise", "drop")
    time, group = options.forgetting and options.forgetting.column, options.folds and options.folds.group
    if time:
        table.numeric(time, "the time", single=True)
    if group:
        table.field(group, "the groups of the folds")
    if options.formula is None:
        design = with_targets(Design({}, {}, ()), table)
        variables = _features(table, options.features, {*design.schema, time, group})
        design = replace(design, variables={v.name: v for v in variables}, terms=tuple((v.name,) for v in variables))
    elif options.features is None:
        design = _from_formula(options.formula, table, {time, group})
    else:
        raise ValueError("give features or formula, not both: a formula names its own features.")
    if options.keep_sparse:
        design = _with_sparse(design, table)
    used = {name for v in design.feature_variables() for name in v.inputs} | {*design.schema, time, group}
    return replace(
        design,
        schema={name: Field(f.kind, f.width) for name, f in table.schema.items() if name in used},
        missing=options.missing,
        named=table.named,
        forgetting=options.forgetting,
        folds=options.folds,
    )


def _from_formula(formula: str, table: Table, reserved: set[str | None]) -> Design:
    left, right = sides(formula)
    targets = left and read_targets(left, table)
    if targets and table.targets is not None and table.target_names != [target.name for target in targets]:
        raise refusal(formula, "it names a target, and y gives another. Leave out y, or the left side of the formula")
    design = with_targets(Design({}, {}, ()), table, targets)
    variables, terms, intercept = read_terms(right, table, {*design.schema, *reserved})
    for variable in variables.values():
        if any(
            (variable.column or variable.name) == (t.column or t.name) and variable.picks == t.picks
            for t in design.targets
        ):
            raise DataError(f"{variable.name!r} is the target, so it cannot be a feature too.")
    design = replace(design, variables=variables, terms=terms, intercept=intercept)
    design.check_size()
    return design


def _with_sparse(design: Design, table: Table) -> Design:
    """The design with its last wide sparse run kept sparse, unless that is part of an interaction."""
    crossed = {name for term in design.terms if len(term) > 1 for name in term}
    for name, variable in reversed(design.variables.items()):
        if variable.size > _DENSE_UP_TO and table.schema[variable.column].kind == "sparse" and name not in crossed:
            dense = {other: v for other, v in design.variables.items() if other != name}
            return replace(
                design, variables=dense, terms=tuple(t for t in design.terms if t != (name,)), sparse=variable
            )
    return design


def with_targets(design: Design, table: Table, targets: tuple[Variable, ...] | None = None) -> Design:
    """The design with the weights that `table` names, and with its targets unless a formula gave them."""
    flat = len(targets) == 1 if targets else isinstance(table.targets, str)
    if not targets:
        if table.targets is None:
            raise DataError(
                "this requires y to be passed, but the target y is None. Pass an array, or the name of a column."
            )
        for name in table.target_names:
            table.numeric(name, "the target")
        targets = tuple(map(table.variable, table.target_names))
    fields = {name: table.schema[name] for target in targets for name in target.inputs}
    if table.weight is not None:
        if not isinstance(table.weight, str):
            raise DataError("sample_weight must be one array, or the name of one column.")
        fields[table.weight] = table.numeric(table.weight, "the weights", single=True)
    flat = flat and (targets[0].width is None or targets[0].picks is not None)
    return replace(design, schema=design.schema | fields, targets=targets, flat_target=flat, weight=table.weight)


def _features(table: Table, features: Any, reserved: set[Any]) -> list[Variable]:
    others = table.others(reserved)
    if features is None:
        if not others:
            raise DataError(f"{table.origin} has no columns to use as features: it has {some(table.schema)}.")
        return [table.variable(name) for name in others]
    features = [features] if isinstance(features, str) else list(features)
    if len(set(features)) < len(features) or not features:
        raise ValueError(f"features must name at least one column, and each only once, not {some(features)}.")
    variables: list[Variable] = []
    for variable in (table.feature(feature, others) for feature in features):
        if variable.column in table.target_names:
            raise DataError(f"column {variable.column!r} is the target, so it cannot be a feature too.")
        if variable.picks and variables and variables[-1].column == variable.column and variables[-1].picks:
            variables[-1] = replace(variables[-1], picks=(*variables[-1].picks, *variable.picks))
        else:
            variables.append(variable)
    return variables


def adapted(design: Design, table: Table, owner: str) -> Design:
    """The design for reading another source. Names match by name; an array matches by position."""
    if design.named and table.named:
        for variable in design.feature_variables():
            for name in variable.inputs:
                table.field(name, "a feature")
        return design
    taken = [*(table.targets if isinstance(table.targets, list) else [table.targets]), table.weight]
    others = [n for n, f in table.schema.items() if n not in taken and not f.auxiliary]
    inputs = list(dict.fromkeys(name for v in design.feature_variables() for name in v.inputs))
    given, expected = (
        sum(s[n].width or 1 for n in names) for s, names in ((table.schema, others), (design.schema, inputs))
    )
    if given != expected:
        raise DataError(f"X has {given} features, but {owner} is expecting {expected} features as input.")
    if not (design.named or table.named):
        return replace(design, schema=design.schema | {name: table.schema[name] for name in others})
    variables = [table.variable(name) for name in others]
    plain = all(
        term == (name,) and design.variables[name].column == name
        for term, name in zip(design.terms, design.variables, strict=False)
    )
    if (
        design.categories
        or design.sparse
        or not plain
        or len(design.terms) != len(design.variables)
        or any(v.categorical for v in variables)
    ):
        fitted_on = "a table" if design.named else "an array"
        raise DataError(f"the model was fitted on {fitted_on} with {some(inputs)}, so X must be {fitted_on} too.")
    schema = {n: f for n, f in design.schema.items() if n not in inputs} | {name: table.schema[name] for name in others}
    return replace(
        design,
        schema=schema,
        variables={v.name: v for v in variables},
        terms=tuple((v.name,) for v in variables),
    )
