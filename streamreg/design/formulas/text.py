"""How the text of a formula is quoted, spelled and refused."""

import re

from streamreg.errors import DataError

QUOTED = re.compile(r"""`[^`]*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_TOKEN = re.compile(rf"{QUOTED.pattern}|[\d.]+[eE][-+]\d+|[\w.]+|\*\*|//|[<>=!]=|\S")


def shortened(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:200]}..."


def refusal(text: str, reason: str) -> DataError:
    return DataError(f"the formula cannot use {shortened(text)!r}: {reason}.")


def spelled(text: str) -> str:
    """A factor with statsmodels' spacing. As there, quotes, brackets and numbers stay as they were written."""
    parts, after_value = [], False
    for token in _TOKEN.findall(text):
        word = token in ("in", "not")
        if token == ",":
            parts.append(", ")
        elif after_value and (word or token[0] in "+-*/%&|^<>!" or token == "=="):
            parts.append(f" {token} ")
        else:
            parts.append(f"{token} " if word else token)
        after_value = not word and (token[-1].isalnum() or token[-1] in "_.)]`'\"")
    return "".join(parts)
