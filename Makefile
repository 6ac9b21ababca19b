PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.txt --constraint requirements-dev.txt
PINS := pyproject.toml requirements.txt requirements-dev.txt

.PHONY: demo test test-faults check test-long bench generate

demo: .venv/demo.stamp
	@$(BIN)/tenantlane demo

# The tests start the program hundreds of times, and PYTHONDONTWRITEBYTECODE would recompile it each time.
test: check
	$(BIN)/python -m compileall -q operator
	$(BIN)/pytest --numprocesses 4 --dist loadfile -m "not (flood or slow or long)"
	$(BIN)/pytest -m "flood and not (slow or long)"

# Most of these wait for a Lease or a timeout, so they get more workers than there are cores. A flood must run alone.
test-faults: .venv/dev.stamp
	$(BIN)/python -m compileall -q operator
	$(BIN)/pytest --numprocesses 6 --dist worksteal -m "slow and not (flood or long)"
	$(BIN)/pytest -m "slow and flood and not long"

check: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-long: .venv/dev.stamp
	$(BIN)/pytest -m long

bench: .venv/dev.stamp
	.ci/with-etcd $(BIN)/python -m benchmarks $(ONLY)

generate: .venv/dev.stamp
	$(BIN)/python -m hack.generate

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "tenantlane needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/demo.stamp: $(PINS) | $(BIN)/pip
	$(PIP) --editable '.[sandbox]'
	@touch $@

.venv/dev.stamp: $(PINS) | $(BIN)/pip
	$(PIP) --editable '.[sandbox,dev]'
	@touch $@ .venv/demo.stamp
