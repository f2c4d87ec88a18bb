PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-full benchmark

demo: $(VENV)/.installed-serve
	$(BIN)/mutan demo

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-full: test $(VENV)/.installed-benchmark $(VENV)/.installed-browser
	XLA_FLAGS= $(BIN)/pytest -m slow

benchmark: $(VENV)/.installed-benchmark
	$(BIN)/pip install --quiet --no-deps block.bootstrap.pytorch==0.1.6 bootstrap.pytorch==0.0.13  # The fusions need no more.
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml.
$(VENV)/.installed-%: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement requirements.txt --editable '.[$*]'
	touch $@
