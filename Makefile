PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-cluster test-images test-vllm bench-quantize bench-serve bench-judge bench-profile bench-gateway bench-pipeline bench-density chaos lint format docs judge constraints

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt scripts/install.py
	$(PYTHON) scripts/install.py
	@touch $@

demo: install
	$(BIN)/seatrial demo

test: install
	$(BIN)/pytest --ignore tests/cluster --ignore tests/images --ignore tests/vllm $(ARGS)

test-cluster: install
	$(BIN)/pytest tests/cluster $(ARGS)

# With BASES=local, the base images are made on this machine instead of pulled.
test-images: install
	BASES=$(BASES) $(BIN)/pytest tests/images $(ARGS)

test-vllm: install .venv-vllm/.installed
	VLLM_UNDER_TEST=$(CURDIR)/.venv-vllm/bin/vllm $(BIN)/pytest tests/vllm tests/services/predictor/test_contract.py -k "not embedded" -rs $(ARGS)

.PRECIOUS: .venv-%/.installed
.venv-%/.installed:
	$(PYTHON) scripts/install.py .venv-$*
	@touch $@

bench-quantize: install .venv-peer/.installed
	$(BIN)/python -m bench.quantize $(ARGS)

bench-serve: install
	$(BIN)/python -m bench.serve $(ARGS)

bench-judge: install
	$(BIN)/python -m bench.judge $(DATA) $(ARGS)

bench-profile: install .venv-guidellm/.installed
	$(BIN)/python -m bench.guidellm

bench-gateway: install
	$(BIN)/python -m bench.gateway $(ARGS)

bench-pipeline: install .venv-peer/.installed
	$(BIN)/python -m bench.pipeline $(ARGS)

bench-density: install
	$(BIN)/python -m bench.density $(ARGS)

chaos: install
	CHAOS_FAULTS=$${CHAOS_FAULTS:-500} $(BIN)/pytest tests/chaos -s $(ARGS)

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
	$(BIN)/python -m scripts.surface

# Refits the default judge, after a change to its examples.
judge: install
	$(BIN)/python -m scripts.fit_judge

# Pins what .venv holds now.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' | grep -viE '^(nvidia-|cuda-|triton)' > constraints.txt
