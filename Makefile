PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOGDIR ?= runs/cartpole
PYTEST_FLAGS := -q --numprocesses=2 --dist=worksteal

.PHONY: train test test-rest test-all parity lint lowest

train: $(VENV)/.installed
	$(BIN)/seed-rl-lite train --env_name=CartPole-v1 --logdir="$(LOGDIR)"

# The quick set, which tests/quick.txt names.
test: $(VENV)/.installed-dev
	$(BIN)/pytest $(PYTEST_FLAGS) -m quick

test-rest: $(VENV)/.installed-dev
	$(BIN)/pytest $(PYTEST_FLAGS) -m "not quick"

test-all: $(VENV)/.installed-dev
	$(BIN)/pytest $(PYTEST_FLAGS)

parity: $(VENV)/.installed-dev
	$(BIN)/pytest -q tests/parity

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests again, in an environment of its own with the lowest version of everything that setup.cfg names.
lowest:
	$(PYTHON) -m venv --clear $(VENV)-lowest
	sed -n 's/^.* \([a-z][a-z-]*\)>=\([0-9.]*\).*$$/\1==\2/p' setup.cfg > $(VENV)-lowest/constraints.txt
	$(VENV)-lowest/bin/python -m pip install --quiet --constraint $(VENV)-lowest/constraints.txt --editable ".[dev]"
	$(VENV)-lowest/bin/tensorboard --version
	$(VENV)-lowest/bin/pytest $(PYTEST_FLAGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.installed
