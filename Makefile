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

KERNEL_TESTS = $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile \
	tests/compiled tests/losses tests/network tests/layers tests/fitting/test_many_curves.py
HAS_AVX2 = $(BIN)/python -c \
	"import llvmlite.binding as b; raise SystemExit('+avx2' not in b.get_host_cpu_features().flatten())"

# The kernels again: on narrow vectors with every index checked, and on AVX2 if this host has it.
test-kernels: $(VENV)/.installed-test
	NUMBA_CPU_NAME=generic NUMBA_BOUNDSCHECK=1 $(KERNEL_TESTS)
	if $(HAS_AVX2); then NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma $(KERNEL_TESTS); fi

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
