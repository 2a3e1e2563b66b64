PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint test-kernels wheel-check

demo: $(VENV)/.installed
	$(BIN)/downslope demo

test: $(VENV)/.installed-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.installed-test $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The kernels again, on narrow vectors with no processor extensions, and with every index checked.
test-kernels: $(VENV)/.installed-test
	NUMBA_CPU_NAME=generic NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n auto --maxprocesses 4 \
		--dist loadfile tests/compiled tests/losses tests/network tests/layers

# Install a wheel, and then the committed tree from its git URL, away from the checkout.
wheel-check: $(VENV)/.installed-lint
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(BIN)/python -m build --wheel --outdir "$$work" .; \
	$(PYTHON) -m venv "$$work/env"; cd "$$work"; \
	env/bin/pip install -q ./*.whl; env/bin/downslope demo; \
	env/bin/pip uninstall -qy downslope; \
	env/bin/pip install -q "git+file://$(CURDIR)"; env/bin/downslope demo

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
