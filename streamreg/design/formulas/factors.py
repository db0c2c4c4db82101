"""From the text of one factor to nodes. Python's parser reads it, and whatever is not listed here is refused."""

import ast
import inspect
import math
import re
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any, NamedTuple, TypeVar

from streamreg.block import Label
from streamreg.design.formulas.nodes import (
    COMPARISONS,
    FUNCTIONS,
    Applied,
    Constant,
    Node,
    Stored,
    TextTest,
    Transformed,
    stored_names,
)
from streamreg.design.formulas.text import QUOTED, refusal
from streamreg.design.formulas.transforms import TRANSFORMS

_MOST_CHARACTERS = 5000
_DEEPEST = 100
_T = TypeVar("_T")

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.BitXor: "logical_xor",
    ast.Invert: "logical_not",
} | dict(zip((ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE), COMPARISONS, strict=True))
_MIRRORED = {"less": "greater", "less_equal": "greater_equal", "greater": "less", "greater_equal": "less_equal"}
_CONSTANTS = {"np.pi": math.pi, "np.e": math.e, "np.inf": math.inf, "np.nan": math.nan}
_ALLOWED = (
    "A formula may use columns, numbers, arithmetic, comparisons, & | ~, numpy functions that work row by row "
    "(such as np.log and np.where), I, Q, C, center, scale, standardize, poly and bs. For a mean or a spread, "
    "use center(x) or scale(x)"
)


class Factor(NamedTuple):
    node: Node
    declared: bool = False  # it is wrapped in C()
    baseline: Label = None
    order: tuple[Label, ...] | None = None


@lru_cache(maxsize=4096)
def parse_factor(text: str) -> Factor:
    if len(text) > _MOST_CHARACTERS:
        raise refusal(text, f"it is longer than {_MOST_CHARACTERS:,} characters")
    source = QUOTED.sub(lambda match: f"Q({match[0][1:-1]!r})" if match[0][0] == "`" else match[0], text)
    source = re.sub(r"[\r\n\f]", " ", source).strip()
    try:
        tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise refusal(text, "its syntax is wrong. Put `backticks` around unusual column names") from None
    try:
        factor = _Reader(source).factor(tree)
    except (ValueError, OverflowError) as error:
        raise refusal(text, str(error)) from None
    if not stored_names(factor.node):
        raise refusal(text, "it uses no column")
    return factor


class _Reader:
    def __init__(self, source: str) -> None:
        self._source = source.encode()

    def factor(self, tree: ast.expr) -> Factor:
        if not (isinstance(tree, ast.Call) and self._name(tree.func) == "C" and tree.args):
            return Factor(self._node(tree, 0))
        contrast, levels = _bound(_category_options, tree.args[1:], tree.keywords, lambda argument: argument)
        order = levels and _literal(levels)
        if order is not None and not (isinstance(order, list | tuple) and order and all(map(_is_label, order))):
            raise ValueError("levels must be a list of labels")
        return Factor(self._node(tree.args[0], 1), True, contrast and self._baseline(contrast), order and tuple(order))

    def _baseline(self, contrast: ast.expr) -> Label:
        call = contrast if isinstance(contrast, ast.Call) else ast.Call(contrast, [], [])
        if self._name(call.func) not in ("Treatment", "contr.treatment"):
            raise ValueError('categories are coded against a baseline only. Choose it as C(x, Treatment("b"))')
        baseline = _bound(_treatment, call.args, call.keywords, _literal)
        if baseline is not None and not _is_label(baseline):
            raise ValueError("the baseline must be one level")
        return baseline

    def _text(self, tree: ast.expr) -> str:
        return self._source[tree.col_offset : tree.end_col_offset].decode()

    def _name(self, tree: ast.expr) -> str:
        """A name as it was written, dots and all, for Python would change some letters; "" if it is no name."""
        root = tree
        while isinstance(root, ast.Attribute):
            root = root.value
        return re.sub(r"^numpy\.", "np.", self._text(tree)) if isinstance(root, ast.Name) else ""

    def _node(self, tree: ast.expr, depth: int) -> Node:
        if depth > _DEEPEST:
            raise ValueError(f"it is nested more than {_DEEPEST} deep")
        match tree:
            case ast.Name() | ast.Attribute() if name := self._name(tree):
                return Constant(_CONSTANTS[name]) if name in _CONSTANTS else Stored(name)
            case ast.Constant(bool() as value):
                return Constant(value)
            case ast.Constant(int() | float() as number):
                return Constant(float(number))  # so that 9**9**9 is no long sum
            case ast.Constant(str()):
                raise ValueError('quoted text can only be compared with a column. To name a column, write Q("name")')
            case ast.Subscript(run, ast.Constant(int() as pick)) if isinstance(
                node := self._node(run, depth + 1), Stored
            ):
                return Stored(f"{node.name}[{pick}]")
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return self._applied(_OPERATORS[type(operator)], [left, right], depth)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return self._applied(_OPERATORS[type(sign)], [operand], depth)
            case ast.Compare(first, operators, rest) if len(rest) <= 2:
                pairs = zip(operators, [first, *rest], rest, strict=False)
                # A chain reads its middle twice, so it counts for more of the depth.
                tests = [self._comparison(*pair, depth + 25 * (len(rest) - 1)) for pair in pairs]
                return reduce(lambda a, b: Applied("logical_and", (a, b)), tests)
            case ast.Call():
                return self._call(tree, depth)
        raise self._not_allowed(tree)

    def _not_allowed(self, tree: ast.expr) -> ValueError:
        return ValueError(f"{self._text(tree)[:80]} is not allowed. {_ALLOWED}")

    def _applied(self, function: str, arguments: list[ast.expr], depth: int) -> Node:
        return Applied(function, tuple(self._inner(argument, depth) for argument in arguments))

    def _inner(self, tree: ast.expr, depth: int) -> Node:
        node = self._node(tree, depth + 1)
        if isinstance(node, Transformed) and node.transform.columns:
            raise ValueError("poly and bs give several columns, so they cannot be inside another function")
        return node

    def _comparison(self, operator: ast.cmpop, left: ast.expr, right: ast.expr, depth: int) -> Node:
        if isinstance(operator, ast.In | ast.NotIn):
            test = self._among(left, right, depth)
            return test if isinstance(operator, ast.In) else Applied("logical_not", (test,))
        if (function := _OPERATORS.get(type(operator))) is None:
            raise ValueError("`is` is not allowed. Compare with ==")
        for column, other, name in ((left, right, function), (right, left, _MIRRORED.get(function, function))):
            if isinstance(other, ast.Constant) and isinstance(other.value, str):
                return self._text_test(name, column, [other.value], depth)
        return self._applied(function, [left, right], depth)

    def _among(self, tested: ast.expr, listed: ast.expr, depth: int) -> Node:
        values = _literal(listed)
        if isinstance(values, list | tuple) and values:
            if all(isinstance(value, str) for value in values):
                return self._text_test("is_in", tested, list(values), depth)
            if all(isinstance(value, int | float) for value in values):
                return Applied("isin", (self._inner(tested, depth), *(Constant(float(value)) for value in values)))
        raise ValueError("the values to look for must be a list, all numbers or all text")

    def _text_test(self, function: str, column: ast.expr, texts: list[str], depth: int) -> Node:
        if not isinstance(node := self._inner(column, depth), Stored):
            raise ValueError("quoted text can only be compared with a column")
        return TextTest(function, node, tuple(texts))

    def _call(self, call: ast.Call, depth: int) -> Node:
        name, arguments = self._name(call.func), call.args
        if name in TRANSFORMS and arguments:
            transform = _bound(TRANSFORMS[name], arguments[1:], call.keywords, _literal)
            if not stored_names(argument := self._inner(arguments[0], depth)):
                raise ValueError(f"{name} needs a column")
            return Transformed(transform, argument)
        if name == "C":
            raise ValueError("C() must hold a column, and be the outermost function of its factor")
        if name == "np.round" and arguments:
            decimals = _bound(_rounding, arguments[1:], call.keywords, _literal)
            return Applied("round", (self._inner(arguments[0], depth), Constant(float(decimals))))
        match name, arguments, call.keywords:
            case "I", [argument_tree], []:
                return self._node(argument_tree, depth + 1)
            case "Q", [ast.Constant(str() as column)], []:
                return Stored(column)
            case "np.isin", [tested, listed], []:
                return self._among(tested, listed, depth)
        function = name.removeprefix("np.")
        if function not in FUNCTIONS or name in ("round", "isin"):
            raise self._not_allowed(call)
        if call.keywords or len(arguments) != FUNCTIONS[function][1]:
            raise ValueError(f"{name} takes {FUNCTIONS[function][1]} argument(s), without keywords")
        if function == "clip":
            unbounded = (arguments[0], ast.Constant(-math.inf), ast.Constant(math.inf))
            arguments = [b if getattr(a, "value", 0) is None else a for a, b in zip(arguments, unbounded, strict=True)]
        return self._applied(function, arguments, depth)


def _literal(tree: ast.expr) -> Any:
    try:
        return ast.literal_eval(tree)
    except (ValueError, TypeError, RecursionError):
        raise ValueError("options must be written out as numbers, text or lists of them") from None


def _is_label(value: Any) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def _bound(
    options: Callable[..., _T], arguments: list[ast.expr], keywords: list[ast.keyword], read: Callable[[Any], Any]
) -> _T:
    """What one of this package's functions makes of a call's options."""
    signature = inspect.signature(options)
    try:
        bound = signature.bind(*map(read, arguments), **{str(k.arg): read(k.value) for k in keywords})
    except TypeError:
        raise ValueError(f"its options are: {', '.join(signature.parameters) or 'none'}") from None
    return options(**bound.arguments)


def _category_options(contrast: Any = None, levels: Any = None, contrasts: Any = None) -> tuple[Any, Any]:
    return contrast or contrasts, levels


def _treatment(reference: Any = None, base: Any = None) -> Any:
    return base if reference is None else reference


def _rounding(decimals: Any = 0) -> int:
    if type(decimals) is not int or abs(decimals) > 20:
        raise ValueError("decimals must be a whole number from -20 to 20")
    return decimals
