PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-cluster bench-quantize lint format docs constraints

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt scripts/install.py
	$(PYTHON) scripts/install.py
	@touch $@

demo: install
	$(BIN)/seatrial demo

test: install
	$(BIN)/pytest --ignore tests/cluster $(ARGS)

test-cluster: install
	$(BIN)/pytest tests/cluster $(ARGS)

# llm-compressor pins other versions than Seatrial does.
.venv-peer/.installed: scripts/install.py
	$(PYTHON) scripts/install.py --peer
	@touch $@

bench-quantize: install .venv-peer/.installed
	$(BIN)/python -m bench.quantize $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix --exit-zero --silent .
	$(BIN)/ruff format .

# Rewrites the documents that are generated from the source.
docs: install
	$(BIN)/python -m scripts.asyncapi
	$(BIN)/python -m scripts.settings_tables

# Pins what .venv holds now.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' | grep -viE '^(nvidia-|cuda-|triton)' > constraints.txt
