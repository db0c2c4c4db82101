"""From a formula and a source's schema to variables and terms."""

from collections.abc import Collection
from dataclasses import replace

from streamreg.batch import Kind
from streamreg.design.formulas.computed import Computed, columns_of
from streamreg.design.formulas.factors import Factor, parse_factor
from streamreg.design.formulas.kinds import kind_of
from streamreg.design.formulas.nodes import Stored, stored_names
from streamreg.design.formulas.text import refusal, spelled
from streamreg.design.formulas.wilkinson import Side
from streamreg.design.table import Table
from streamreg.design.terms import Term
from streamreg.design.variables import Variable


def read_targets(side: Side, table: Table) -> tuple[Variable, ...]:
    """A condition counts as 0 or 1."""
    variables = _Variables(table, side.formula, ())
    terms, intercept = side.expanded(variables.name_of, list)
    if intercept is not None or not terms or any(len(term) > 1 for term in terms.values()):
        raise refusal(side.formula, "the left side must be targets joined by +. Do arithmetic as I(a / b)")
    targets = [variables.found[name] for (name,) in terms.values()]
    for target in targets:
        if not isinstance(target, Computed):
            table.numeric(target.column, "the target")
        if target.declared:
            raise refusal(target.name, "a target must be numbers, not a category")
    return tuple(replace(target, categorical=False) for target in targets)


def read_terms(
    side: Side, table: Table, reserved: Collection[str | None]
) -> tuple[dict[str, Variable], tuple[Term, ...], bool]:
    """The variables, the terms with main effects first, and whether there is an intercept."""
    variables = _Variables(table, side.formula, reserved)
    found, intercept = side.expanded(variables.name_of, variables.others)
    terms = tuple(sorted(found.values(), key=len))
    if not terms and intercept is False:
        raise refusal(side.formula, "it leaves nothing to fit")
    return {name: variables.found[name] for term in terms for name in term}, terms, intercept is not False


class _Variables:
    """One variable for each meaning, named as it was first written: x, `x` and Q("x") are the same."""

    def __init__(self, table: Table, formula: str, reserved: Collection[str | None]) -> None:
        self._table, self._formula, self._others = table, formula, table.others(reserved)
        self._names: dict[Factor, str] = {}
        self.found: dict[str, Variable] = {}

    def name_of(self, text: str) -> str:
        if text.replace(".", "_").isidentifier() or (text[0] == text[-1] == "`" and text.count("`") == 2):
            return self._column(text.strip("`"))
        factor = parse_factor(text)
        name = spelled(text)
        # To statsmodels I(x) is a term beside x, which would only repeat it.
        return self._names.get(factor) or self._add(factor, self._variable(name, factor))

    def others(self) -> list[str]:
        table = self._table
        if not self._others:
            raise refusal(self._formula, f"{table.origin} has no other columns for . to stand for")
        names = self._others if table.named else (f"x{i}" for i in range(table.schema[self._others[0]].width or 1))
        return [self._column(name) for name in names]

    def _column(self, name: str) -> str:
        factor = Factor(Stored(name))
        return self._names.get(factor) or self._add(factor, self._stored(name))

    def _add(self, factor: Factor, variable: Variable) -> str:
        if variable.name in self.found:
            raise refusal(variable.name, f"it is both a column and an expression. Write Q({variable.name!r})")
        self._names[factor], self.found[variable.name] = variable.name, variable
        return variable.name

    def _stored(self, name: str) -> Variable:
        variable = self._table.feature(name, self._others, "in the formula")
        if variable.width is None and self._table.schema[variable.column].kind == "boolean":
            return replace(variable, categorical=True)
        return variable

    def _variable(self, name: str, factor: Factor) -> Variable:
        stored = {inner: self._stored(inner) for inner in stored_names(factor.node)}
        variable = next(iter(stored.values()))
        if isinstance(factor.node, Stored) and not (factor.declared and variable.width):
            if not variable.width:
                variable = replace(variable, name=name)
        else:
            variable = self._computed(name, factor, stored)
        if factor.declared:
            return replace(variable, categorical=True, declared=True, baseline=factor.baseline, order=factor.order)
        return variable

    def _computed(self, name: str, factor: Factor, stored: dict[str, Variable]) -> Variable:
        columns = columns_of(parse_factor(name).node)
        for inner, variable in stored.items():
            if variable.width and not variable.picks:
                raise refusal(name, f"{inner} is a run of {variable.width} columns. Choose one, as in {inner}[0]")
        if columns and factor.declared:
            raise refusal(name, "a category must be one column")
        kinds: dict[str, Kind] = {
            inner: "number" if variable.width else self._table.schema[variable.column].kind
            for inner, variable in stored.items()
        }
        try:
            condition = kind_of(factor.node, kinds) == "boolean"
        except ValueError as error:
            raise refusal(name, str(error)) from None
        width = len(columns) if columns else None
        return Computed(name, "", width, categorical=condition, stored=tuple(stored.values()))
