"""Linear restrictions on coefficients, from text or matrices to R and r in Rβ = r."""

import ast
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from streamreg.block import Floats
from streamreg.errors import some


def parse_restrictions(restrictions: Any, names: Sequence[str]) -> tuple[Any, Floats]:
    """A sparse R and r from equations in text, a list of them, a matrix R, or a pair (R, r)."""
    if isinstance(restrictions, str):
        restrictions = [restrictions]
    if len(restrictions) and all(isinstance(text, str) for text in restrictions):
        rows = sparse.vstack([_parsed(text, names) for text in restrictions], "csr")
        matrix, values = rows[:, :-1], -rows[:, -1:].toarray().ravel()
    else:
        matrix, values = restrictions if isinstance(restrictions, tuple) else (restrictions, 0.0)
        matrix = np.atleast_2d(np.asarray(matrix, float))
        if matrix.shape[1] != len(names) or np.size(values) not in (1, len(matrix)):
            raise ValueError(f"R needs a column for each of {some(names)}, and r a value for each row of R.")
    matrix = sparse.csr_array(matrix)
    involved = matrix[:, np.unique(matrix.indices)].toarray()
    if not involved.size or np.linalg.matrix_rank(involved / np.abs(involved).max(axis=0)) < len(involved):
        raise ValueError("some of the restrictions are empty, or repeat or contradict others. Leave them out.")
    return matrix, np.full(matrix.shape[0], values, float)


def _parsed(text: str, names: Sequence[str]) -> Any:
    """A row [factors of the terms, constant] for each equation. The text is parsed, and never run."""
    places = {name: place for place, name in enumerate(names) if name in text}
    # Term names can hold anything, so they are found first, the longest before those that it contains.
    terms = "|".join(map(re.escape, sorted(places, key=len, reverse=True))) or "(?!)"
    plain = re.sub(rf"(?<![\w.])(?:{terms})(?![\w.])", lambda match: f"term[{places[match[0]]}]", text)
    try:
        rows = []
        for equation in plain.split(","):
            left, *right = (
                _linear(ast.parse(side.strip(), mode="eval").body, len(names)) for side in equation.split("=")
            )
            rows += [left - side for side in right] or [left]
    except (SyntaxError, ValueError, IndexError) as error:
        raise ValueError(
            f'cannot read {text!r} as linear equations in the terms {some(names, 20)}. Write "a = 2 * b, c = 0".'
        ) from error
    return sparse.csr_array(np.array(rows))


def _linear(node: ast.expr, terms: int) -> Floats:
    result = np.zeros(terms + 1)
    match node:
        case ast.Constant(int() | float() as number):
            result[-1] = number
            return result
        case ast.Subscript(ast.Name("term"), ast.Constant(int() as place)):
            result[:-1][place] = 1
            return result
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _linear(operand, terms) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(first, operation, second):
            a, b = _linear(first, terms), _linear(second, terms)
            match operation:
                case ast.Add():
                    return a + b
                case ast.Sub():
                    return a - b
                case ast.Mult() if not a[:-1].any():
                    return b * float(a[-1])
                case ast.Mult() if not b[:-1].any():
                    return a * float(b[-1])
                case ast.Div() if b[-1] and not b[:-1].any():
                    return a / float(b[-1])
    raise ValueError("not linear")
