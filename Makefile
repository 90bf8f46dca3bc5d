PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXAMPLE := examples/residual_norm.onnxtxt

# Many tests start a process, and each would compile eqsat again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test golden lint test-extras test-shared test-profiles graphs gpu-report

demo: $(VENV)/.test
	$(BIN)/eqsat optimize $(EXAMPLE) --device cpu
	$(BIN)/eqsat run $(EXAMPLE) --backend cpu --check
	$(BIN)/eqsat bench $(EXAMPLE) --device cpu

test: $(VENV)/.test
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

golden: $(VENV)/.test
	$(BIN)/python -m tests.test_golden

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-extras: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m 'packaging or frameworks or slow'

test-shared: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m shared

test-profiles: $(VENV)/.dev graphs/.suite
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m profiles tests/test_profiles.py

graphs: graphs/.suite graphs/.networks

graphs/.suite: benchmarks/workloads.py benchmarks/namespaces.py
graphs/.networks: benchmarks/networks.py
graphs/.suite graphs/.networks: graphs/.%: benchmarks/export_%.py | $(VENV)/.benchmarks
	$(BIN)/python benchmarks/export_$*.py
	@touch $@

# The extra gpu-report is several GB, so it is installed only where there is an NVIDIA driver.
gpu-report: $(VENV)/.$(if $(shell command -v nvidia-smi),gpu-report,dev) graphs/.suite
	$(BIN)/python benchmarks/gpu_report.py gpu-report $(STEPS)

# A stamp for each extra, so that it is installed again only when the dependencies change.
# Each of them holds the extra `test`.
$(VENV)/.test $(VENV)/.dev $(VENV)/.benchmarks $(VENV)/.gpu-report: $(VENV)/.%: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "eqsat needs Python 3.11 or later; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@ $(VENV)/.test
