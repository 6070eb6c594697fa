PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-all pytest lint api

# Train briefly, then compare with the baselines and write the report.
run: .venv/installed
	run=$$($(BIN)/python train.py --env cluster-v0 --steps 15000000 --keep last --validations 1 --validation-episodes 10) && \
	$(BIN)/python evaluate.py --env cluster-v0 --episodes 200 --policy fgd best-fit reserve "$$run"

test: .venv/installed
	$(MAKE) --no-print-directory -j 2 lint pytest SELECT='-m "not slow"'

test-all: lint pytest

# Many tests start a Python of their own, which should find the others' bytecode.
pytest: .venv/installed
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist loadgroup $(SELECT)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Write docs/api.md and docs/reference from the code.
api: .venv/installed
	$(BIN)/python docs/make_api.py
	$(BIN)/python docs/make_reference.py

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --disable-pip-version-check -r requirements.txt
	touch $@
