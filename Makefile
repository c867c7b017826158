PYTHON ?= python3
VENV := .venv
OLDEST := $(VENV)/python3.10
# More workers than CI has cores, because many tests wait. tests/conftest.py chooses the order.
PARALLEL := --numprocesses 4 --dist loadgroup --no-loadscope-reorder --durations=25

.PHONY: up test test-heavy test-large gpu-test quick test-3.10 lint reference reproduce pairs newest-torch catalog benchmark benchmark-papers

up: $(VENV)/installed
	$(VENV)/bin/envfix up --no-project $(ARGS)

test: lint
	$(VENV)/bin/pytest $(PARALLEL) -m 'not (heavy or large or smoke)' $(ARGS)
	$(MAKE) --no-print-directory test-3.10

test-heavy: $(VENV)/installed-dev
	$(VENV)/bin/pytest $(PARALLEL) -m 'heavy and not large' $(ARGS)

test-large: $(VENV)/installed-dev
	$(VENV)/bin/pytest -m large $(ARGS)

gpu-test:
	$(PYTHON) tests/gpu/on_real_gpus.py $(ARGS)

quick: $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/pytest $(PARALLEL) --quiet -m 'not (network or slow)' $(ARGS)

test-3.10: $(OLDEST)/installed
	$(OLDEST)/bin/pytest $(PARALLEL) -m 'smoke or not (network or slow)' \
		tests/test_smoke.py $(wildcard tests/api)

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

reference: $(VENV)/installed
	$(VENV)/bin/python maintain/reference.py > docs/advisories.md

reproduce: $(VENV)/installed
	$(VENV)/bin/python maintain/reproduce.py $(ARGS)

pairs: $(VENV)/installed
	PYTHONPATH=tests $(VENV)/bin/python maintain/pairs.py $(ARGS)
	$(MAKE) --no-print-directory reference

newest-torch: $(VENV)/installed
	PYTHONPATH=tests $(VENV)/bin/python maintain/newest_torch.py $(ARGS)

catalog: $(VENV)/installed
	$(VENV)/bin/envfix catalog build lockfiles $(ARGS)

benchmark: $(VENV)/installed
	$(VENV)/bin/python benchmarks/peers.py $(ARGS)

benchmark-papers: $(VENV)/installed
	$(VENV)/bin/python benchmarks/papers.py $(ARGS)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(VENV)/bin/pip install --quiet --editable '.[dev]'
	touch $@

$(OLDEST)/installed: $(VENV)/installed
	ENVFIX_CACHE_DIR=$(CURDIR)/.cache/envfix \
		$(VENV)/bin/python tests/support/conda_env.py $(OLDEST) python=3.10
	$(VENV)/bin/uv pip install --quiet --python $(OLDEST)/bin/python \
		--editable . hypothesis pytest pytest-xdist
	touch $@
