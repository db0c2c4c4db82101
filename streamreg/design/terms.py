"""How each term's categories are coded so that no dummy repeats what earlier terms span."""

from collections.abc import Container, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple, TypeAlias

Term: TypeAlias = tuple[str, ...]  # the names of the variables that it multiplies
MOST_FACTORS = 8  # in one term


class CodedTerm(NamedTuple):
    variables: Term
    numeric: Term
    factors: Term  # its categories
    reduced: frozenset[str]  # those of them that leave out their baseline


def coded_terms(terms: Sequence[Term], categories: Container[str], intercept: bool) -> Iterator[CodedTerm]:
    """R's and statsmodels' rule: a term adds the contrasts of each subset of its categories not yet spanned."""
    spanned: set[tuple[frozenset[str], frozenset[str]]] = {(frozenset(), frozenset())} if intercept else set()
    for term in terms:
        if not categories:
            yield CodedTerm(term, term, (), frozenset())
            continue
        numeric = tuple(name for name in term if name not in categories)
        factors = [name for name in term if name in categories]
        pieces = []  # each maps its categories to whether they are reduced
        for size in range(len(factors) + 1):
            for subset in combinations(factors, size):
                if (key := (frozenset(numeric), frozenset(subset))) not in spanned:
                    spanned.add(key)
                    pieces.append(dict.fromkeys(subset, True))
        for piece in _merged(pieces):
            yield CodedTerm(
                tuple(name for name in term if name in piece or name in numeric),
                numeric,
                tuple(name for name in factors if name in piece),
                frozenset(name for name, reduced in piece.items() if reduced),
            )


def _merged(pieces: list[dict[str, bool]]) -> list[dict[str, bool]]:
    """A piece, and the same piece times a reduced category, together are that piece times the full category."""
    for i, short in enumerate(pieces):
        for long in pieces[i + 1 :]:
            if len(long) == len(short) + 1 and short.items() <= long.items():
                (extra,) = long.keys() - short.keys()
                if long[extra]:
                    long[extra] = False
                    return _merged(pieces[:i] + pieces[i + 1 :])
    return pieces
