"""Runs that take the whole machine: more than its memory, a terabyte, and more workers. See docs/scale.md."""
