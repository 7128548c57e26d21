PYTHON ?= python3
BIN := .venv/bin
# Most tests wait on real servers, so more processes than cores pay off.
JOBS ?= 3
# Tests start the service many times, and each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow lint wheel-check bench simulate soak generate

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/nodemend demo

test: install
	$(BIN)/nodemend lab fetch > /dev/null
	$(BIN)/pytest -q -n $(JOBS) --dist worksteal -m 'not slow'

test-slow: install
	$(BIN)/nodemend lab fetch > /dev/null
	$(BIN)/pytest -q -n $(JOBS) --dist worksteal -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Runs the demo from a wheel, outside the checkout, in a folder with decoys of our top-level modules.
wheel-check:
	set -e; dir=$$(mktemp -d); trap 'rm -rf "$$dir"' EXIT; \
	$(PYTHON) -m venv "$$dir/venv"; \
	"$$dir/venv/bin/python" -m pip wheel --quiet --no-deps --wheel-dir "$$dir" .; \
	"$$dir/venv/bin/python" -m pip install --quiet "$$dir"/nodemend-*.whl; \
	cd "$$dir"; echo 'raise SystemExit("shadowed")' | tee tasks.py > celeryconfig.py; \
	venv/bin/nodemend lab fetch > /dev/null; \
	timeout 120 venv/bin/nodemend demo

bench: install
	$(BIN)/python -m benchmarks

simulate: install
	$(BIN)/python -m tests.simulation --seeds 100000 --jobs 2

soak: install
	$(BIN)/nodemend lab fetch > /dev/null
	$(BIN)/python -m tests.soak

generate: install
	$(BIN)/nodemend crds > deploy/chart/crds/nodemend.yaml
