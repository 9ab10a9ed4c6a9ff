ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif
DATA ?= data
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
# Tests are small, so one thread each on all cores is the fastest way to run them.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal
# Packages are installed uncompiled, and many tests start a process that would compile them again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo lint test test-all docs bench

install: .venv/installed

demo: .venv/installed
	$(BIN)/stairwise demo --out runs/demo

lint: .venv/installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: .venv/installed-test
	$(PYTEST) -m "not slow"

test-all: .venv/installed-all docs
	$(PYTEST) -m slow

docs: .venv/installed-all
	$(BIN)/mkdocs build --strict --quiet

bench: .venv/installed-all
	$(BIN)/python benchmarks/losses.py
	$(BIN)/python benchmarks/bootstrap.py
	$(BIN)/python benchmarks/frozen.py $(DATA)
	$(BIN)/python benchmarks/learning_curve.py $(DATA)
	$(BIN)/python benchmarks/finetune.py
	$(BIN)/python benchmarks/workers.py
	$(BIN)/python benchmarks/threads.py
	$(BIN)/python benchmarks/cpu_steps.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/app.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --editable .
	touch $@

.venv/installed-test: .venv/installed
	$(INSTALL) --editable ".[text]" --group test
	touch $@

.venv/installed-all: .venv/installed-test
	$(INSTALL) --editable ".[cluster,keras,onnx,text]" --group slow
	touch $@
