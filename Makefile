PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-312 lint

demo: $(VENV)/has-nearkin
	$(BIN)/nearkin classify examples/animals.csv --target type --predict examples/new_animals.csv -k 5 --scale none
	$(BIN)/nearkin cluster examples/climate.csv -k 5 --scale none

test: $(VENV)/has-tools
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup

# The estimators must also run from source on Python 3.12.
test-312:
	python3.12 -m venv $(VENV)-312
	$(VENV)-312/bin/pip install -q "numba<0.69" narwhals polars scikit-learn
	cd tests && PYTHONPATH=../src $(abspath $(VENV))-312/bin/python import_estimators.py

lint: $(VENV)/has-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/has-nearkin: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/has-tools: $(VENV)/has-nearkin
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
