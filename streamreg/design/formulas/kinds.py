"""Whether the columns of a factor suit what it does with them, and what kind of value results."""

from collections.abc import Mapping

from streamreg.batch import Kind
from streamreg.design.formulas.nodes import COMPARISONS, LOGICAL, Applied, Constant, Node, Stored, TextTest


def kind_of(node: Node, stored: Mapping[str, Kind]) -> Kind:
    """It raises ValueError with the reason where they do not suit."""
    match node:
        case Stored(name):
            return stored[name]
        case Constant(value):
            return "boolean" if isinstance(value, bool) else "number"
        case TextTest(_, column, texts):
            if stored[column.name] in ("number", "boolean"):
                raise ValueError(f"column {column.name!r} holds numbers, and {texts[0]!r} is text. Remove the quotes")
            return "boolean"
        case Applied(function, arguments):
            return _result(function, arguments, stored)
    return _result("", (node.argument,), stored)


def _result(function: str, arguments: tuple[Node, ...], stored: Mapping[str, Kind]) -> Kind:
    kinds = [kind_of(argument, stored) for argument in arguments]
    for argument, kind in zip(arguments, kinds, strict=True):
        # The levels of a category, such as a partition folder's, may be numbers.
        if isinstance(argument, Stored) and (kind == "text" or (kind == "category" and function not in _TESTS)):
            raise ValueError(
                f"column {argument.name!r} holds {kind} values, and this needs numbers. "
                "Store it as numbers, or compare it with quoted text"
            )
    boolean = all(kind == "boolean" for kind in (kinds[1:] if function == "where" else kinds))
    if function in LOGICAL and not boolean:
        raise ValueError("& | ^ and ~ join conditions, each in brackets, as in (a > 0) & (b < 1). A power is x**2")
    if function == "add" and boolean:
        raise ValueError("+ between conditions could mean either. Write a | b for `or`, or 1 * a + b to count")
    if function in (*_TESTS, *LOGICAL) or (boolean and function in ("multiply", "where", "minimum", "maximum")):
        return "boolean"
    return "number"


_TESTS = (*COMPARISONS, "isin")
