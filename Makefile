PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-quick lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@ .venv/runnable

# fairgate alone, with no extras and no tools for development.
.venv/runnable: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

demo: .venv/runnable
	$(BIN)/fairgate demo

test: install
	$(BIN)/pytest -n 2 --dist loadfile

test-quick: install
	$(BIN)/pytest -n 2 --dist loadfile -m "not server"

# mypy and import-linter cannot follow setuptools' package-dir, so they get a tree of links.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/lint/fairgate && touch build/lint/fairgate/__init__.py
	for part in deployments flows tasks; do ln -sfn ../../../$$part build/lint/fairgate/$$part; done
	ln -sfn ../../fairness_lib build/lint/fairness_lib
	cd build/lint && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p fairgate -p fairness_lib
	cd build/lint && ../../$(BIN)/lint-imports --config ../../pyproject.toml
