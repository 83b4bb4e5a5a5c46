# Needs only Python 3.11 or newer, and make. The provider, the engine, the upgrader and Kueue also need Go.
PYTHON ?= python3
STACK ?= eks
BIN := .venv/bin
READY := .venv/.ready
# uv compiles nothing, so without saved bytecode every process would compile the SDKs again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest
# The first command saves the SDKs' bytecode for all the workers.
WORKERS := $(BIN)/python -I sandbox/shortcuts/fork_server.py && $(PYTEST) --dist loadgroup --numprocesses

.PHONY: setup demo stop test test-slow quick lint provider engine upgrader kueue promtool docs schema chart-keys snapshot states bench

setup: $(READY)

# uv installs the large cloud SDKs many times faster than pip does.
$(READY): pyproject.toml requirements.txt requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpufleet needs Python 3.11 or newer: make PYTHON=python3.12")'
	@echo "Installing Python packages into .venv"
	@test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	@UV_NATIVE_TLS=1 $(BIN)/uv pip install --quiet --python $(BIN)/python -r requirements-dev.txt \
		|| $(BIN)/python -m pip install --quiet -r requirements-dev.txt
	@touch $@

demo: $(READY)
	@$(BIN)/python -m sandbox.demo '$(STACK)' $(if $(filter-out 0,$(KEEP)),--keep)

stop: $(READY)
	@$(BIN)/python -m sandbox.kept

test: $(READY)
	$(BIN)/python -m sandbox.tools
	$(WORKERS) 3 -m 'everyday or not sandbox' $(ARGS)

# The sandbox tests spend much of their time waiting, so it takes four workers to fill two cores.
test-slow: $(READY)
	$(BIN)/python -m sandbox.tools --validators
	$(WORKERS) 4 -m 'sandbox and not everyday' $(ARGS)

quick: $(READY)
	$(PYTEST) --numprocesses 2 -m 'not sandbox' $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

provider: $(READY)
	$(BIN)/python -m sandbox.real_provider

engine: $(READY)
	$(BIN)/python -m sandbox.new_engine

upgrader: $(READY)
	$(BIN)/python -m sandbox.upgrade_library

kueue: $(READY)
	$(BIN)/python -m sandbox.kueue

promtool: $(READY)
	$(BIN)/python -m sandbox.promtool

bench: $(READY)
	$(BIN)/python -m bench $(ARGS)

snapshot: $(READY)
	PYTHONPATH=tests $(BIN)/python -m support.identities

states: $(READY)
	PYTHONPATH=tests $(BIN)/python -m support.saved_states

docs: $(READY)
	$(BIN)/python -m scripts.manual

schema: $(READY)
	$(BIN)/python -m scripts.schema

chart-keys: $(READY)
	$(BIN)/python -m scripts.chart_keys
