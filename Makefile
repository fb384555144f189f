PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: test lint demo bench

test: $(VENV)/has-test
	$(BIN)/pytest -q

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

demo: $(VENV)/has-demo
	$(BIN)/python examples/demo.py

bench: $(VENV)/has-bench
	$(BIN)/python -m bench $(SUITE)

# One marker for each extra that the environment holds.
$(VENV)/has-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
