PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test installs

demo: .venv/demo
	$(BIN)/python examples/flights.py

test: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2

installs: .venv/installs
	$(BIN)/python tests/installs.py

# Each of these files marks that the extra of its name is installed.
.venv/demo .venv/test .venv/installs: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$(@F)]"
	touch $@
