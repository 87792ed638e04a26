PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: run test lint clean

run: .venv/run.stamp
	$(BIN)/hushgrid simulate --verify --out out $(ARGS)

test: .venv/test.stamp
	$(BIN)/python -c 'from hushgrid_protocol.paillier import warm_up; warm_up()'
	$(BIN)/pytest -n auto $(ARGS)

lint: .venv/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

clean:
	rm -rf .venv out

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hushgrid needs Python 3.11 or later; set PYTHON=")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/run.stamp: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[verify]'
	touch $@

.venv/test.stamp: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[verify,postgres]' --group test
	touch $@ .venv/run.stamp
