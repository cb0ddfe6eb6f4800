PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-system fingerprints calibrate soak lint results bench bench-quick

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Exit codes 3 and 4 are verdicts on a finished run, which the command prints. They are not build errors.
demo: install
	$(BIN)/mansu demo --out out/demo --store out/store || [ $$? -eq 3 -o $$? -eq 4 ]

# Two processes of one thread each, since tiny models gain nothing from more threads.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile --ignore tests/system

# Whole processes, real servers and workers, and peer tools. It needs weed, chromium, docker-compose and llama.cpp on the PATH.
test-system: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q tests/system

# Records each step's output on a tiny model. It refuses an output that has changed while the step's version has not.
fingerprints: install
	$(BIN)/python tests/fingerprints.py --record

# Audits planted models whose truth is known, over 20 seeds, and prints how often the verdict is right.
calibrate: install
	$(BIN)/python tests/calibrate.py

# Sweeps under 200 random kills, outages and restarts, on real servers. It needs weed on the PATH.
soak: install
	$(BIN)/python tests/soak.py

# mypy and import-linter cannot follow setuptools' package-dir, so they are shown the packages under their installed names.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .mypy_path && ln -sfn ../flows .mypy_path/mansu && ln -sfn ../tasks .mypy_path/mansu_tasks
	$(BIN)/mypy
	PYTHONPATH=.mypy_path $(BIN)/lint-imports --no-cache

# Exit code 0 whether or not the targets are met: benchmarks/results.json says which are.
bench: demo
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/fast_paths.py
	$(BIN)/python benchmarks/auditing.py
	$(BIN)/python benchmarks/editing.py
	$(BIN)/python benchmarks/memory.py

# The sections that time single steps, which end in 10 minutes.
bench-quick: install
	$(BIN)/python benchmarks/speed.py attribution fisher training scoring start_up
	$(BIN)/python benchmarks/fast_paths.py

results: install
	$(BIN)/python benchmarks/results.py
	$(BIN)/python benchmarks/topics.py
	$(BIN)/python benchmarks/agreement.py
	$(BIN)/python benchmarks/comparison.py
	$(BIN)/python benchmarks/revoke.py
	$(BIN)/python benchmarks/deletion.py rebuilt sentences records redaction
	$(BIN)/python benchmarks/sweeps.py
	$(BIN)/python benchmarks/dashboard.py
