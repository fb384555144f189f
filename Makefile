VENV ?= .venv
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN = $(VENV)/Scripts
else
PYTHON ?= python3
BIN = $(VENV)/bin
endif

.PHONY: test test-slow lint docs demo bench

test: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n auto

test-slow: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n auto -m slow

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/has-docs
	$(BIN)/mkdocs build --quiet

demo: $(VENV)/has-demo
	$(BIN)/python examples/demo.py

bench: $(VENV)/has-bench
	$(BIN)/python -m bench $(SUITE)

# One marker for each extra that the environment holds.
$(VENV)/has-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	$(BIN)/python -c "open('$@', 'w')"

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)
