"""The outer syntax of a formula: `~`, and the operators that combine factors into terms."""

import re
from collections.abc import Callable, Iterable
from itertools import chain, product
from typing import Any, NamedTuple

from streamreg.design.formulas.text import QUOTED, refusal, shortened
from streamreg.design.terms import MOST_FACTORS, Term
from streamreg.errors import DataError

MOST_CHARACTERS = 50_000
MOST_TERMS = 10_000
_DEEPEST = 50
_MOST_PRODUCTS = 500_000  # tried in a whole formula, of which many may be the same term


class Terms(NamedTuple):
    """An ordered set of terms, in which a:b is b:a."""

    terms: dict[frozenset[str], Term]
    intercept: bool | None = None  # None where neither 1 nor 0 was written

    @classmethod
    def of(cls, terms: Iterable[Term], intercept: bool | None = None) -> "Terms":
        distinct: dict[frozenset[str], Term] = {}
        for term in terms:
            distinct.setdefault(frozenset(term), term)
        return cls(distinct, intercept)


def sides(formula: str) -> tuple["Side | None", "Side"]:
    """The left side, if there is one, and the right side."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultOperatorResolver
    from formulaic.parser.algos import tokenize, tokens_to_ast

    if not isinstance(formula, str):
        raise DataError(f'formula must be text, such as "y ~ a + C(b)", not {type(formula).__name__}.')
    if len(formula) > MOST_CHARACTERS:
        raise refusal(formula, f"it is longer than {MOST_CHARACTERS:,} characters. `.` stands for all other columns")
    quoted: list[str] = []

    def numbered(match: re.Match[str]) -> str:
        # formulaic would count the brackets inside a label such as "(0, 5]".
        quoted.append(match[0])
        return f"{match[0][0]}{len(quoted) - 1}{match[0][0]}"

    try:
        tree: Any = tokens_to_ast(tokenize(QUOTED.sub(numbered, formula)), DefaultOperatorResolver())
    except (FormulaicError, RecursionError, IndexError, KeyError, AttributeError) as error:
        detail = str(error).partition("\n")[0] if isinstance(error, FormulaicError) else "Its syntax is wrong"
        raise refusal(
            formula, f"{shortened(detail).rstrip('.')}. Put `backticks` around unusual column names"
        ) from None
    if tree is None:
        raise refusal(formula, 'it is empty. Write one such as "y ~ a + C(b)"')
    *left, right = tree.args if _symbol(tree) == "~" else [tree]
    return Side(formula, left[0], quoted) if left else None, Side(formula, right, quoted)


def _symbol(node: Any) -> str | None:
    return node.operator.symbol if hasattr(node, "operator") else None


class Side(NamedTuple):
    formula: str
    tree: Any
    quoted: list[str]

    def expanded(self, factor: Callable[[str], str], others: Callable[[], list[str]]) -> Terms:
        """Its terms. `factor` names the variable that some text stands for, and `others` those of `.`."""
        return _Expansion(self, factor, others).terms(self.tree, 0)


class _Expansion:
    """formulaic can expand a tree too, but without limit: (a + b + c)**40 would never end."""

    def __init__(self, side: Side, factor: Callable[[str], str], others: Callable[[], list[str]]) -> None:
        self._formula, self._quoted, self._factor, self._others = side.formula, side.quoted, factor, others
        self._work = 0

    def terms(self, node: Any, depth: int) -> Terms:
        if depth > _DEEPEST:
            raise refusal(self._formula, f"it is nested more than {_DEEPEST} deep")
        symbol = _symbol(node)
        if symbol is None:
            return self._leaf(node)
        if symbol in ("+", "-"):
            return self._sum(node, depth)
        if symbol not in (":", "*", "/", "in", "**", "^"):
            raise refusal(self._formula, f"{symbol} has no meaning here. For fixed effects, write + C(column)")
        left = self._factors(node.args[0], depth)
        if symbol in ("**", "^"):
            return self._power(left, node.args[1])
        right = self._factors(node.args[1], depth)
        if symbol == ":":
            return self._crossed([], left, right)
        if symbol == "*":
            return self._crossed(left + right, left, right)
        outer, inner = (left, right) if symbol == "/" else (right, left)
        return self._crossed(outer, [tuple(chain(*outer))], inner)

    def _leaf(self, token: Any) -> Terms:
        text, kind = token.token, token.kind.value
        if kind == "name" and text.isdecimal() and int(text) < len(self._quoted):
            text = f"`{text}`"
        if kind != "value":
            text = QUOTED.sub(self._unnumbered, text)
            return Terms.of([(self._factor(text),)])
        if text == ".":
            names = self._others()
            self._spend(len(names))
            return self._limited(Terms.of((name,) for name in names))
        if text not in ("0", "1"):
            raise refusal(self._formula, 'a constant is no term. Do arithmetic as I(2 * x), and quote names as Q("x")')
        return Terms({}, text == "1")

    def _unnumbered(self, match: re.Match[str]) -> str:
        number = match[0][1:-1]
        return self._quoted[int(number)] if number.isdecimal() and int(number) < len(self._quoted) else match[0]

    def _sum(self, node: Any, depth: int) -> Terms:
        parts = []  # a long sum is a deep tree, so it is walked in a loop
        while (symbol := _symbol(node)) in ("+", "-"):
            parts.append((symbol, node.args[-1]))
            node = node.args[0] if len(node.args) == 2 else None
        total: dict[frozenset[str], Term] = {}
        intercept = None
        for symbol, operand in reversed(parts if node is None else [*parts, ("+", node)]):
            part = self.terms(operand, depth + 1)
            if part.intercept is not None:
                intercept = part.intercept == (symbol == "+")
            for key, term in part.terms.items():
                if symbol == "+":
                    total.setdefault(key, term)
                else:
                    total.pop(key, None)
        return self._limited(Terms(total, intercept))

    def _factors(self, node: Any, depth: int) -> list[Term]:
        operand = self.terms(node, depth + 1)
        if operand.intercept is not None:
            raise refusal(self._formula, "1 and 0 cannot be part of an interaction. Do arithmetic as I(1 / x)")
        return list(operand.terms.values())

    def _power(self, terms: list[Term], exponent: Any) -> Terms:
        if _symbol(exponent) or exponent.kind.value != "value" or not re.fullmatch(r"[1-9]\d{0,3}", exponent.token):
            raise refusal(self._formula, "the power of some terms must be a small whole number. Or write I(x**0.5)")
        if len(terms) == 1:
            raise refusal(self._formula, "** crosses terms, so it would leave a single term as it is. Write I(x**2)")
        result = Terms.of(terms)
        for _ in range(min(int(exponent.token), len(terms)) - 1):
            so_far = list(result.terms.values())
            result = self._crossed(so_far, so_far, terms)
        return result

    def _crossed(self, kept: list[Term], left: list[Term], right: list[Term]) -> Terms:
        self._spend(len(left) * len(right))
        crossed = [tuple(dict.fromkeys(a + b)) for a, b in product(left, right)]
        if max(map(len, crossed), default=0) > MOST_FACTORS:
            raise refusal(self._formula, f"a term multiplies more than {MOST_FACTORS} variables")
        return self._limited(Terms.of(kept + crossed))

    def _spend(self, products: int) -> None:
        self._work += products
        if self._work > _MOST_PRODUCTS:
            raise self._too_many()

    def _limited(self, terms: Terms) -> Terms:
        if len(terms.terms) > MOST_TERMS:
            raise self._too_many()
        return terms

    def _too_many(self) -> DataError:
        return refusal(self._formula, f"it expands to more than {MOST_TERMS:,} terms. Cross fewer of them")
