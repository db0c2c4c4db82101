"""Formulas. Their text is parsed into a fixed set of operations, and is never run as code."""
