PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-all lint bench

install: .venv/installed

# torch goes in first, at the tested release, so that no other package picks a different one.
.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv/peers-installed: .venv/installed
	$(BIN)/pip install --quiet --editable ".[bench]"
	touch $@

demo: install
	$(BIN)/paperdesk demo

# Many tests start a process, and each would compile the source again where Python is told to write no bytecode.
test: install
	$(BIN)/python -m compileall -q paperdesk api cli daemon feeds plugins storage
	$(BIN)/pytest --numprocesses 2 -m "not slow"

test-all: install
	$(BIN)/pytest --numprocesses 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright

bench: .venv/peers-installed
	$(BIN)/python -m benchmarks
