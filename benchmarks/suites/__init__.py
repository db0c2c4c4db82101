"""One file a suite, each with `CASES: dict[str, Callable[[Data], Case]]`."""
