PYTHON ?= python3
VENV ?= .venv
# One more than the cores, since many tests wait for a timeout.
WORKERS ?= $(shell $(PYTHON) -c "import os; print(min(os.cpu_count() + 1, 8))")
BIN := $(VENV)/bin
USABLE := $(VENV)/.package
READY := $(VENV)/.installed

.PHONY: demo test test-slow test-clients test-adapters test-all lint format faults bytecode clean
.PHONY: bench bench-peers bench-growth bench-values bench-stalls bench-search bench-context
.PHONY: bench-agentdojo

demo: $(USABLE)
	$(BIN)/hermes-kernel demo

# pytest keeps the test modules that it has compiled only if it may write bytecode.
test: bytecode
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q --numprocesses $(WORKERS) --dist worksteal -m 'not slow'

test-slow: bytecode
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 -m 'slow and not clients and not adapters'

test-clients: bytecode
	$(BIN)/pytest -q -m clients

# The frameworks are large, and pin packages that the other tests should not depend on.
test-adapters: $(READY)
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(VENV)/adapters
	$(BIN)/uv pip install --quiet --system-certs --python $(VENV)/adapters \
		--editable '.[adapters,check,pytest]' opentelemetry-sdk pandas pillow pytest-timeout
	$(VENV)/adapters/bin/mypy --follow-imports silent host/hermes_host/adapters/*.py
	$(VENV)/adapters/bin/pytest -q -m adapters tests/adapters

test-all: test test-slow test-clients test-adapters

# A sandboxed kernel cannot write its own, and the tests start hundreds. An install has it too.
bytecode: $(READY)
	@$(BIN)/python -m compileall -q host kernel stubs

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: bytecode
	$(BIN)/python -m tests.bench.compare $(ARGS)

bench-peers: bytecode
	$(BIN)/python -m tests.bench.compare --peers $(VENV)/peers $(ARGS)

bench-growth: bytecode
	$(BIN)/python -m tests.bench.growth
	$(BIN)/python -m tests.bench.many_tools

bench-values: bytecode
	$(BIN)/python -m tests.bench.values

bench-stalls: bytecode
	$(BIN)/python -m tests.bench.stalls $(ARGS)

bench-search: bytecode
	$(BIN)/python -m tests.bench.search $(ARGS)

bench-context: $(READY)
	$(BIN)/python -m tests.bench.context_bytes

# AgentDojo brings the clients of several model providers, which nothing else here needs.
bench-agentdojo: $(USABLE)
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(VENV)/agentdojo
	$(BIN)/uv pip install --quiet --system-certs --python $(VENV)/agentdojo \
		--editable . agentdojo==0.1.35
	$(VENV)/agentdojo/bin/python -m tests.bench.agentdojo $(ARGS)

faults: bytecode
	$(BIN)/python -m tests.faults $(ARGS)

clean:
	rm -rf $(VENV) dist

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed. Name one with make PYTHON=...")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)

$(USABLE): pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(READY): pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(USABLE)
