PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv-lowest
TESTS ?= --numprocesses 2 -m "not slow"
# torch goes in first, at the tested release, so that no other package picks a different one.
TORCH := torch==2.13.0

.PHONY: install demo test test-all test-lowest lint bench

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/demo-installed

.venv/demo-installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python scripts/requirements.py demo > .venv/demo.txt
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --requirement .venv/demo.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

# The last command is not quiet, since pip would then not say which of the pins conflict.
$(LOWEST)/installed: pyproject.toml
	test -x $(LOWEST)/bin/pip || $(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python scripts/requirements.py lowest > $(LOWEST)/pins.txt
	$(LOWEST)/bin/pip install --quiet $(TORCH)
	$(LOWEST)/bin/pip install --constraint $(LOWEST)/pins.txt --editable ".[dev]"
	touch $@

.venv/peers-installed: .venv/installed
	$(BIN)/pip install --quiet --editable ".[bench]"
	touch $@

demo: .venv/demo-installed
	$(BIN)/paperdesk demo
	@test -e .venv/installed || echo 'Only what the demo needs is installed. For the other commands, run `make install`.'

# Many tests start a process, and each would compile the source again where Python is told to write no bytecode.
test: install
	$(BIN)/python -m compileall -q paperdesk api cli daemon feeds plugins storage
	$(BIN)/pytest $(TESTS)

test-all: install
	$(BIN)/pytest --numprocesses 2

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest $(TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright

bench: .venv/peers-installed
	$(BIN)/python -m benchmarks
