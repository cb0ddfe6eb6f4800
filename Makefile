PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint results

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Exit codes 3 and 4 are verdicts on a finished run, which the command prints. They are not build errors.
demo: install
	$(BIN)/mansu demo --out out/demo --store out/store || [ $$? -eq 3 -o $$? -eq 4 ]

test: install
	$(BIN)/pytest -q

# mypy cannot follow setuptools' package-dir, so it is shown the packages under their installed names.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .mypy_path && ln -sfn ../flows .mypy_path/mansu && ln -sfn ../tasks .mypy_path/mansu_tasks
	$(BIN)/mypy

results: install
	$(BIN)/python benchmarks/results.py
