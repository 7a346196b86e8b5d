# Each target makes the virtual environment first; Spark's jars are fetched when first needed.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install java demo test test-full lint docs bench bench-full

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' || \
	{ echo "Spark needs Java 17 or later: sudo apt install default-jre-headless (macOS: brew install openjdk@21)" >&2; exit 2; }

demo: java install
	$(BIN)/millpond demo

test: java install
	$(BIN)/pytest

test-full: java install
	$(BIN)/pytest -m "full or not full"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m millpond.pipelines.tables > docs/tables.md
	$(BIN)/python -m millpond.cli.reference > docs/commands.md
	$(BIN)/python -m millpond.core.config > docs/config.md

bench: java install
	$(BIN)/python -m benchmarks

bench-full: java install
	$(BIN)/python -m benchmarks --full
