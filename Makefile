PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --no-compile
PYTEST = $(BIN)/python -m pytest -n 2 --dist loadfile

# Python compiles only the modules that are used, and keeps the result.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint docs

demo: $(VENV)/.core
	mkdir -p demo
	$(BIN)/jlpae fit digits -o demo/digits.jlpae --embedding demo/digits.csv --plot demo/digits.png --seed 0

test: $(VENV)/.test
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.test
	$(PYTEST) -m slow $(TESTS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs site

$(BIN)/python:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'jlpae needs Python 3.11 or later. Try: make PYTHON=python3.12')"
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(INSTALL) -e .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.docs: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[$*]'
	touch $@
