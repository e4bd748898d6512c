PYTHON ?= python3
BIN := .venv/bin
# mypy needs a strict editable install, which links each file: a new file means a new install.
FILES := $(shell find nn kernels data -name '*.py' | sort | cksum | cut -d ' ' -f 1)
INSTALL := $(BIN)/pip install --quiet --config-settings editable_mode=strict --editable

.PHONY: demo test check bench

demo: .venv/demo-$(FILES)
	$(BIN)/numbann

test: .venv/test-$(FILES)
	$(BIN)/pytest

check: .venv/test-$(FILES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# PEERS= leaves out PyTorch and JAX.
PEERS ?= ,bench
bench: .venv/test-$(FILES)
	$(INSTALL) '.[test$(PEERS)]'
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE \
		$(BIN)/pytest benchmarks --benchmark-quiet --benchmark-json=build/benchmarks.json
	$(BIN)/python -m benchmarks.report build/benchmarks.json

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo-$(FILES): setup.cfg | $(BIN)/pip
	$(INSTALL) .
	rm -f .venv/demo-* && touch $@

.venv/test-$(FILES): setup.cfg | $(BIN)/pip
	$(INSTALL) '.[test]'
	rm -f .venv/test-* && touch $@
