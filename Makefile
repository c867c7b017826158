PYTHON ?= python3
VENV := .venv

.PHONY: up test lint reference reproduce catalog benchmark

up: $(VENV)/installed
	$(VENV)/bin/envfix up $(ARGS)

test: lint
	$(VENV)/bin/pytest --numprocesses 2 --dist loadgroup $(ARGS)

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

reference: $(VENV)/installed
	$(VENV)/bin/python maintain/reference.py > docs/advisories.md

reproduce: $(VENV)/installed
	$(VENV)/bin/python maintain/reproduce.py $(ARGS)

catalog: $(VENV)/installed
	$(VENV)/bin/envfix catalog build lockfiles $(ARGS)

benchmark: $(VENV)/installed
	$(VENV)/bin/python benchmarks/peers.py $(ARGS)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(VENV)/bin/pip install --quiet --editable '.[dev]'
	touch $@
