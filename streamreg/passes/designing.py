"""What a pass will read: the design for a source, before any rows are counted."""

from dataclasses import replace
from itertools import islice

from streamreg.batch import Request
from streamreg.design.choice import Options, adapted, choose_design, with_targets
from streamreg.design.design import Design
from streamreg.design.formulas.computed import Computed
from streamreg.design.table import Table
from streamreg.errors import DataError, some
from streamreg.passes.freezing import frozen
from streamreg.sources.resolve import TARGET, WEIGHT, Data


def table_of(data: Data) -> Table:
    return Table(data.source.schema(), data.source.named, data.targets, data.weight, data.source)


def plan_design(data: Data, options: Options) -> Design:
    """It reads rows only where a formula has terms that depend on whole columns."""
    return frozen(choose_design(table_of(data), options), data.source)


def first_request(design: Design, data: Data, options: Options) -> Request:
    """Where the features are "all other columns", a column that only some files have is an error."""
    if options.features is not None or options.formula is not None or data.source.in_memory:
        return design.request()
    return replace(design.request(), known=frozenset(data.source.schema()))


def design_for_features(design: Design, data: Data, owner: str) -> Design:
    """A fitted design, for predicting on other data."""
    table = table_of(data)
    if not design.feature_variables():  # an intercept alone, for which any column tells the number of rows
        return replace(design.for_features(), schema=dict(islice(table.schema.items(), 1)), missing="drop")
    return adapted(design.for_features(), table, owner)


def design_for_rows(design: Design, data: Data, owner: str) -> Design:
    """A fitted design, for reading more rows with their targets. Those named in the fit need no repeating."""
    table = table_of(data)
    if data.targets is None and design.targets[0].name != TARGET:
        names = [name for target in design.targets for name in target.inputs]
        weight = data.weight or (design.weight if design.weight != WEIGHT else None)
        fields = {name: table.field(name, "as in the fit") for name in names}
        fields |= {weight: table.numeric(weight, "as in the fit")} if weight else {}
        design = replace(design, schema=fields | design.schema, weight=weight)
        return adapted(design, table._replace(targets=names, weight=weight), owner)
    if data.weight is None and design.weight != WEIGHT and design.weight in table.schema:
        table = table._replace(weight=design.weight)
    if any(isinstance(target, Computed) for target in design.targets):
        raise DataError(
            f"the model's formula computes its target, {some(design.target_labels())}, from X. Leave y out."
        )
    labels = design.target_labels()
    if isinstance(table.targets, list) and sorted(table.targets) == sorted(labels):
        table = table._replace(targets=labels)
    changed = with_targets(design, table)
    before, after = design.target_labels(), changed.target_labels()
    by_name = TARGET not in (design.targets[0].name, changed.targets[0].name)
    if len(before) != len(after) or (by_name and before != after):
        raise DataError(f"the model's target is {some(before)}, and this y is {some(after)}. Pass the same target.")
    return adapted(replace(changed, flat_target=design.flat_target), table, owner)
