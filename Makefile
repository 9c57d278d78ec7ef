PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install -q
SELECTED := -m "not slow"

.PHONY: demo test test-all pytest lint docs studies bench

demo: $(VENV)/.base
	$(BIN)/jaxml continuum --demo -o results/demo

test: lint pytest

test-all: SELECTED :=
test-all: test

pytest: $(VENV)/.test
	XLA_PYTHON_CLIENT_PREALLOCATE=false \
		$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal $(SELECTED)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

studies: $(VENV)/.base
	$(BIN)/python experiments/run_all.py -o results/experiments

# The OpenBLAS variables would hold NumPy to an old, slow kernel.
bench: $(VENV)/.bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE XLA_PYTHON_CLIENT_PREALLOCATE=false \
		$(BIN)/python experiments/benchmarks/run.py $(ONLY)

EXTRA_test := [test]
EXTRA_bench := [bench]
EXTRA_docs := [docs]

$(VENV)/.base $(VENV)/.test $(VENV)/.bench $(VENV)/.docs: $(VENV)/.%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e ".$(EXTRA_$*)"
	touch $@
