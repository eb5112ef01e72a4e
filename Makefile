PYTHON ?= python3
BIN := .venv/bin
SOURCES := client:protocol:server:cli

.PHONY: demo test lint bench gpu-check soak fuzz clean

demo: .venv/.demo
	$(BIN)/python examples/demo.py

test: lint .venv-vision/.vision
	$(BIN)/pytest -q -n 2 --ignore=tests/vision
	.venv-vision/bin/pytest -q tests/vision

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.bench
	$(BIN)/python -m tests.benchmarks $(ARGS)

# Installs nothing, so that it runs on a machine with a GPU and no network. ARGS=--rehearse uses the CPU.
gpu-check:
	PYTHONPATH=$(subst :,:$(CURDIR)/,$(CURDIR)/$(SOURCES)):$$PYTHONPATH $(PYTHON) -m tests.benchmarks.gpu_check $(ARGS)

soak: .venv/.test
	$(BIN)/python -m tests.soak $(ARGS)

fuzz: .venv/.fuzz
	$(BIN)/python -m tests.fuzz $(ARGS)

clean:
	rm -rf .venv .venv-vision out dist .hypothesis .mypy_cache .pytest_cache .ruff_cache

# Each stamp stands for one of pyproject.toml's dependency groups.
define install
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "pip>=25.1"
	$(@D)/bin/python -m pip install --quiet --editable . --group $(subst .,,$(@F))
	touch $@
endef

.venv/.%: pyproject.toml
	$(install)

.venv-vision/.%: pyproject.toml
	$(install)
