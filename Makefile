PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOGDIR ?= runs/cartpole

.PHONY: train test parity lint

train: $(VENV)/.installed
	$(BIN)/seed-rl-lite train --env_name=CartPole-v1 --logdir="$(LOGDIR)"

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q --numprocesses=2 --dist=worksteal

parity: $(VENV)/.installed-dev
	$(BIN)/pytest -q tests/parity

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.installed
