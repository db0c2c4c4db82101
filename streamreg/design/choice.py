"""From the user's options and a source's schema to a design."""

import re
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

from streamreg.batch import LABEL_KINDS, NUMERIC_KINDS, Field, Schema
from streamreg.design.design import Design, Forgetting
from streamreg.design.folds import Folds
from streamreg.design.variables import Variable
from streamreg.errors import DataError, some

_DENSE_UP_TO = 256  # narrower sparse input is cheaper to treat as dense


class Table(NamedTuple):
    """A source as the design sees it."""

    schema: Schema
    named: bool
    targets: str | list[str] | None
    weight: str | None
    origin: object

    def field(self, name: str, role: str) -> Field:
        if name not in self.schema:
            raise DataError(
                f"column {name!r} ({role}) is absent from {self.origin}, which has {some(self.schema, 20)}. "
                "Check its spelling."
            )
        return self.schema[name]

    def numeric(self, name: str, role: str, single: bool = False) -> Field:
        field = self.field(name, role)
        if field.kind not in NUMERIC_KINDS or (single and field.width is not None):
            held = "several values in a row" if field.kind in NUMERIC_KINDS else f"{field.kind} values"
            raise DataError(f"column {name!r} ({role}) holds {held} in {self.origin}. It must be a column of numbers.")
        return field


class Options(NamedTuple):
    features: Any = None
    formula: str | None = None
    missing: str = "raise"
    forgetting: Forgetting | None = None
    folds: Folds | None = None
    keep_sparse: bool = False  # whether the solver can use wide sparse features as they are


def choose_design(table: Table, options: Options) -> Design:
    if options.missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop", not {options.missing!r}.')
    time, group = options.forgetting and options.forgetting.column, options.folds and options.folds.group
    if time:
        table.numeric(time, "the time", single=True)
    if group:
        table.field(group, "the groups of the folds")
    if options.formula is not None:
        raise NotImplementedError
    design = with_targets(Design({}, {}, ()), table)
    reserved = {*design.schema, time, group}
    variables = _features(table, options.features, reserved)
    wide = [v for v in variables if table.schema[v.column].kind == "sparse" and v.size > _DENSE_UP_TO]
    sparse = wide[-1] if options.keep_sparse and wide else None
    dense = {v.name: v for v in variables if v is not sparse}
    design = replace(design, variables=dense, terms=tuple((name,) for name in dense), sparse=sparse)
    used = {name for v in design.feature_variables() for name in v.inputs} | {*design.schema, time, group}
    return replace(
        design,
        schema={name: Field(f.kind, f.width) for name, f in table.schema.items() if name in used},
        missing=options.missing,
        named=table.named,
        forgetting=options.forgetting,
        folds=options.folds,
    )


def with_targets(design: Design, table: Table) -> Design:
    """The design with the targets and weights that `table` names."""
    if table.targets is None:
        raise DataError(
            "this requires y to be passed, but the target y is None. Pass an array, or the name of a column."
        )
    names = [table.targets] if isinstance(table.targets, str) else table.targets
    fields = {name: table.numeric(name, "the target") for name in names}
    targets = tuple(_variable(name, fields[name], table) for name in names)
    if table.weight is not None:
        if not isinstance(table.weight, str):
            raise DataError("sample_weight must be one array, or the name of one column.")
        fields[table.weight] = table.numeric(table.weight, "the weights", single=True)
    flat = isinstance(table.targets, str) and targets[0].width is None
    return replace(design, schema=design.schema | fields, targets=targets, flat_target=flat, weight=table.weight)


def _variable(name: str, field: Field, table: Table) -> Variable:
    if field.kind == "other" or field.width == 0:
        raise DataError(
            f"column {name!r} in {table.origin} holds neither numbers, categories nor equally long lists of "
            "numbers. Leave it out with features=[...]."
        )
    if field.width is None:
        return Variable(name, name, categorical=field.kind in LABEL_KINDS, declared=field.kind == "category")
    if table.named or name.startswith("<"):
        return Variable(name, name, field.width, label=f"{name.strip('<>')}[", label_end="]")
    return Variable(name, name, field.width, label="x")


def _features(table: Table, features: Any, reserved: set[Any]) -> list[Variable]:
    others = [name for name, field in table.schema.items() if name not in reserved and not field.auxiliary]
    if features is None:
        if not others:
            raise DataError(f"{table.origin} has no columns to use as features: it has {some(table.schema)}.")
        return [_variable(name, table.schema[name], table) for name in others]
    features = [features] if isinstance(features, str) else list(features)
    if len(set(features)) < len(features) or not features:
        raise ValueError(f"features must name at least one column, and each only once, not {some(features)}.")
    variables: list[Variable] = []
    for feature in features:
        name, pick = _locate(feature, table, others)
        if name == table.targets or (isinstance(table.targets, list) and name in table.targets):
            raise DataError(f"column {name!r} is the target, so it cannot be a feature too.")
        variable = _variable(name, table.field(name, "a feature"), table)
        if pick is not None and variables and variables[-1].column == name and variables[-1].picks:
            variables[-1] = replace(variables[-1], picks=(*variables[-1].picks, pick))
        else:
            variables.append(variable if pick is None else replace(variable, name=f"{name}[{pick}:]", picks=(pick,)))
    return variables


def _locate(feature: Any, table: Table, others: Sequence[str]) -> tuple[str, int | None]:
    """The column that a feature names, and its place if that column is a run."""
    if str(feature) in table.schema:
        return str(feature), None
    if not table.named:
        match = re.fullmatch(r"x?(\d+)", str(feature))
        name, pick = others[0], int(match[1]) if match else -1
    elif isinstance(feature, Integral) and 0 <= int(feature) < len(others):
        return others[int(feature)], None
    elif (match := re.fullmatch(r"(.*)\[(\d+)\]", str(feature))) and match[1] in table.schema:
        name, pick = match[1], int(match[2])
    else:
        return str(feature), None
    if not 0 <= pick < (width := table.schema[name].width or 0):
        raise DataError(
            f"feature {feature!r} is absent from {table.origin}: {name} has {width} columns, counted from 0."
        )
    return name, pick


def narrowed(whole: Design, features: Any, formula: str | None, y: Any, missing: str) -> Design:
    """A design for some of the features and targets of another. It keeps the other's where none are named."""
    targets = [target.name for target in whole.targets]
    table = Table(
        whole.schema,
        whole.named,
        y or (targets[0] if whole.flat_target else targets),
        whole.weight,
        "these sums",
    )
    missing = "drop" if "drop" in (missing, whole.missing) else missing
    if features is None and formula is None:
        design = with_targets(whole, table) if y else whole
        return design if design.missing == missing else replace(design, missing=missing)
    return choose_design(table, Options(features, formula, missing, whole.forgetting, whole.folds))


def adapted(design: Design, table: Table, owner: str) -> Design:
    """The design for reading another source. Names match by name; an array matches by position."""
    if design.named and table.named:
        for variable in design.feature_variables():
            for name in variable.inputs:
                table.field(name, "a feature")
        return design
    others = [n for n, f in table.schema.items() if n not in (table.targets, table.weight) and not f.auxiliary]
    inputs = list(dict.fromkeys(name for v in design.feature_variables() for name in v.inputs))
    given, expected = (
        sum(s[n].width or 1 for n in names) for s, names in ((table.schema, others), (design.schema, inputs))
    )
    if given != expected:
        raise DataError(f"X has {given} features, but {owner} is expecting {expected} features as input.")
    if not (design.named or table.named):
        return replace(design, schema=design.schema | {name: table.schema[name] for name in others})
    variables = [_variable(name, table.schema[name], table) for name in others]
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
