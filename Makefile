# Needs only make and Python 3.11 or later. To choose the Python: make test PYTHON=python3.12
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest -rfEs --numprocesses 2 --dist loadfile
# Container images often set it, and then each process that a test starts compiles the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-all test-torch test-llm lint site

demo: $(VENV)/.runtime
	@$(BIN)/worlddb demo

test: $(VENV)/.development
	$(PYTEST) -m 'not long and not torch and not llm'

# The explorer's tests need chromium and firefox, and that of backups in S3 needs SeaweedFS's weed. Each is skipped unless its
# program is on the PATH, or named by WORLDDB_TEST_CHROMIUM, WORLDDB_TEST_FIREFOX or WORLDDB_TEST_WEED.
test-long: $(VENV)/.development
	$(PYTEST) -m 'long and not torch and not llm'

test-all: test test-long

# Several GB, unless torch is installed already.
test-torch: $(VENV)/.development
	$(INSTALL) --editable '.[torch]'
	$(BIN)/python -m pytest -m torch tests/engine/models/test_torch.py

# Needs llama.cpp's llama-server on the PATH, or named by WORLDDB_TEST_LLAMA_SERVER. It downloads a model of 724 MB.
test-llm: $(VENV)/.development
	$(BIN)/python -m pytest -m llm tests/engine/models/test_real_llm.py

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

site: $(VENV)/.development
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "WorldDB needs Python 3.11 or later, which '$(PYTHON)' is not. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)" >&2; \
		exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --constraint requirements.lock --editable .
	@touch $@

$(VENV)/.development: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --requirement requirements.lock --editable .
	@touch $@ $(VENV)/.runtime
