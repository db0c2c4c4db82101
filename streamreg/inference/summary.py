"""A fit's report, as text and as HTML."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import zip_longest

import numpy as np
import pandas as pd

_LABELS = {
    "rows": "Rows used",
    "rows_dropped": "Rows dropped",
    "observations": "Observations",
    "df_model": "Model df",
    "df_resid": "Residual df",
    "r2": "R²",
    "adj_r2": "Adjusted R²",
    "rmse": "RMSE",
    "f": "F",
    "f_p": "p of F",
    "sigma": "Residual SD",
    "sigma2": "σ² (unbiased)",
    "sigma2_ml": "σ² (max. likelihood)",
    "log_likelihood": "Log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "condition_number": "Condition number",
    "alpha": "alpha",
    "lam": "lam",
    "l1_ratio": "l1_ratio",
    "iterations": "Iterations",
}
_MOST_TERMS = 200
_Rows = list[list[str]]


@dataclass(frozen=True, repr=False)
class Summary:
    """Print it, or leave it as the last value of a notebook cell."""

    estimator: str
    tables: dict[str, pd.DataFrame]  # by target
    statistics: pd.DataFrame  # a column for each target
    level: float
    notes: Sequence[str]

    def __repr__(self) -> str:
        parts = []
        for target in self.tables:
            facts, terms = _aligned(self._facts(target), left=(0, 2)), _aligned(self._terms(target), left=(0,))
            width = max(map(len, facts + terms))
            lines = [self._title(target), "=" * width, *facts, "", terms[0], "-" * width, *terms[1:], "=" * width]
            parts.append("\n".join(lines))
        return "\n".join(["\n\n".join(parts), *(textwrap.fill(_printable(note), 88) for note in self.notes)])

    def _repr_html_(self) -> str:
        parts = []
        for target in self.tables:
            head, *terms = self._terms(target)
            facts = "".join(_html_row(row, "td", left=(0, 2)) for row in self._facts(target))
            body = "".join(_html_row(row, "td", left=(0,)) for row in terms)
            parts.append(
                f"<p><strong>{escape(self._title(target))}</strong></p><table>{facts}</table>"
                f"<table><thead>{_html_row(head, 'th', left=(0,))}</thead><tbody>{body}</tbody></table>"
            )
        notes = "".join(f"<p><small>{escape(note)}</small></p>" for note in self.notes)
        # The classes keep notebooks from reading a name with dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}{notes}</div>'

    def _title(self, target: str) -> str:
        return f"{self.estimator} of {_printable(target)}"

    def _facts(self, target: str) -> _Rows:
        known = self.statistics[target].dropna().to_dict()
        if known.get("observations") == known["rows"]:
            del known["observations"]
        if "sigma" in known:
            del known["rmse"]
        facts = [[label, _statistic(name, known[name])] for name, label in _LABELS.items() if name in known]
        half = (len(facts) + 1) // 2
        return [a + b for a, b in zip_longest(facts[:half], facts[half:], fillvalue=["", ""])]

    def _terms(self, target: str) -> _Rows:
        table = self.tables[target].dropna(axis=1, how="all")
        hidden = max(0, len(table) - _MOST_TERMS)
        shown = table.iloc[np.r_[: _MOST_TERMS // 2, -_MOST_TERMS // 2 : 0]] if hidden else table
        heads = {"ci_low": f"[{50 - 50 * self.level:.4g}%", "ci_high": f"{50 + 50 * self.level:.4g}%]", "vif": "VIF"}
        rows = [
            [_printable(term), *map(_cell, table.columns, values)]
            for term, values in zip(shown.index, shown.to_numpy(), strict=True)
        ]
        if hidden:
            rows.insert(_MOST_TERMS // 2, [f"({hidden:,} more in coef_table)", *[""] * table.shape[1]])
        return [["", *(heads.get(name, name) for name in table.columns)], *rows]


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]


def _cell(column: str, value: float) -> str:
    if np.isnan(value):
        return "-"
    if column == "p":
        return "<0.0001" if value < 1e-4 else f"{value:.4f}"
    if column in ("t", "vif"):
        return f"{value:.2f}" if abs(value) < 1e6 else f"{value:.2e}"
    return f"{value:#.5g}".removesuffix(".")


def _statistic(name: str, value: float) -> str:
    if name == "f_p":
        return _cell("p", value)
    if float(value).is_integer() and abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:,.1f}" if 1e4 <= abs(value) < 1e12 else f"{value:.6g}"


def _aligned(rows: _Rows, left: tuple[int, ...]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'    ' * bool(i)}{{:<{w}}}" if i in left else f"{{:>{w}}}" for i, w in enumerate(widths)]
    return ["  ".join(formats).format(*row).rstrip() for row in rows]


def _html_row(cells: list[str], tag: str, left: tuple[int, ...]) -> str:
    sides = ("left" if i in left else "right" for i in range(len(cells)))
    html = (f'<{tag} style="text-align: {side}">{escape(c)}</{tag}>' for side, c in zip(sides, cells, strict=True))
    return f"<tr>{''.join(html)}</tr>"
