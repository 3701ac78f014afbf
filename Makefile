PYTHON ?= python3
PYTHON_VERSION := $(file < .python-version)
BIN := .venv/bin
# The locks leave out some packages that others ask for; scripts/lock.sh says which.
PIP_INSTALL := $(BIN)/python -m pip install --quiet --no-deps
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
HAS_VERSION := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(PYTHON_VERSION)")'

.PHONY: demo install test test-quick lint lock

demo: install
	$(BIN)/yolo2rknn demo

install: .venv/installed

test: .venv/installed-dev
	$(PYTEST) $(PYTEST_ARGS)

test-quick: .venv/installed-dev
	$(PYTEST) -m "not slow" $(PYTEST_ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: install
	scripts/lock.sh $(UV_ARGS)

# Takes this machine's Python of the right version, or else gets one from conda-forge.
$(BIN)/pip:
	@for python in $(PYTHON) python$(PYTHON_VERSION); do \
		if $$python $(HAS_VERSION) 2> /dev/null && $$python -m venv .venv > /dev/null; then exit 0; fi; \
	done; \
	echo "Getting Python $(PYTHON_VERSION) from conda-forge" \
	&& rm -f $(BIN)/python* \
	&& scripts/install_conda.sh $(PYTHON) scripts/python.conda.lock .venv/python \
	&& .venv/python/bin/python -m venv .venv

.venv/installed: requirements.lock pyproject.toml | $(BIN)/pip
	@$(BIN)/python $(HAS_VERSION) || { echo ".venv does not have Python $(PYTHON_VERSION). Delete it, and run make again." >&2; exit 1; }
	$(PIP_INSTALL) --requirement requirements.lock
	$(PIP_INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed requirements-dev.lock
	$(PIP_INSTALL) --requirement requirements-dev.lock
	touch $@
