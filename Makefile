PYTHON ?= python3
BIN := .venv/bin
# How many processes run the tests. The default depends on the cores, and 0 runs them in pytest's own process.
WORKERS ?= auto
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --maxprocesses 8 --ignore tests/images --ignore tests/vllm --ignore tests/trl

# The tests start hundreds of processes, and each would otherwise compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install install-dev demo test test-system test-all test-cluster test-gpu test-images test-vllm test-trl example-loop bench-quantize bench-serve bench-judge bench-profile bench-gateway bench-log bench-pipeline bench-density chaos lint format docs judge constraints

install: .venv/.installed

# Adds the tools for tests, lint and benchmarks.
install-dev: .venv/.installed-dev

.venv/.installed: pyproject.toml constraints.txt scripts/install.py
	$(PYTHON) scripts/install.py seatrial
	@touch $@

.venv/.installed-dev: .venv/.installed
	$(PYTHON) scripts/install.py dev
	@touch $@

demo: install
	$(BIN)/seatrial demo

# Every service, and one whole run. It needs no model hub.
test: install-dev
	$(PYTEST) -m "not system" $(ARGS)

# The rest: whole stacks, faults, the browser, the cluster, and a trained model from the Hub.
test-system: install-dev
	$(PYTEST) -m system $(ARGS)

test-all: test test-system

test-cluster: install-dev
	$(PYTEST) tests/cluster $(ARGS)

# Every CUDA path against the CPU's result. `make test-all` runs the same tests on the CPU.
VLLM ?= $(or $(SEATRIAL_VLLM_COMMAND),$(wildcard $(CURDIR)/.venv-vllm/bin/vllm),$(shell command -v vllm))
test-gpu: install-dev
	DEVICE_UNDER_TEST=cuda VLLM_UNDER_TEST="$(VLLM)" OMP_NUM_THREADS=4 $(BIN)/pytest tests/gpu -rfEs $(ARGS)

# With BASES=local, the base images are made on this machine instead of pulled.
test-images: install-dev
	BASES=$(BASES) $(BIN)/pytest tests/images $(ARGS)

test-vllm: install-dev .venv-vllm/.installed
	VLLM_UNDER_TEST=$(CURDIR)/.venv-vllm/bin/vllm $(BIN)/pytest tests/vllm tests/services/predictor/test_contract.py -k "not embedded" -rs $(ARGS)

# Feeds each export to TRL's trainers, and runs the example that trains a reward model.
test-trl: install-dev .venv-trl/.installed
	$(BIN)/pytest tests/trl $(ARGS)

# Replaces a hosted model with a small one that has learnt from its traffic.
example-loop: install .venv-trl/.installed
	$(BIN)/python examples/learning/replace_hosted_model.py

.PRECIOUS: .venv-%/.installed
.venv-%/.installed:
	$(PYTHON) scripts/install.py $*
	@touch $@

bench-quantize: install-dev .venv-peer/.installed
	$(BIN)/python -m bench.quantize $(ARGS)

bench-serve: install-dev
	$(BIN)/python -m bench.serve $(ARGS)

bench-judge: install-dev
	$(BIN)/python -m bench.judge $(DATA) $(ARGS)

bench-profile: install-dev .venv-guidellm/.installed
	$(BIN)/python -m bench.guidellm

bench-gateway: install-dev .venv-litellm/.installed
	$(BIN)/python -m bench.gateway $(ARGS)

bench-log: install-dev
	$(BIN)/python -m bench.request_log $(ARGS)

bench-pipeline: install-dev .venv-peer/.installed
	$(BIN)/python -m bench.pipeline $(ARGS)

bench-density: install-dev
	$(BIN)/python -m bench.density $(ARGS)

chaos: install-dev
	CHAOS_FAULTS=$${CHAOS_FAULTS:-500} $(BIN)/pytest tests/chaos -s $(ARGS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install-dev
	$(BIN)/ruff check --fix --exit-zero --silent .
	$(BIN)/ruff format .

# Rewrites the documents that are generated from the source.
docs: install-dev
	$(BIN)/python -m scripts.asyncapi
	$(BIN)/python -m scripts.settings_tables
	$(BIN)/python -m scripts.surface

# Refits and measures the built-in judge. DATA is the folder of public sets that docs/reference/benchmarks.md lists.
judge: install-dev
	$(BIN)/python -m scripts.fit_judge $(DATA) $(ARGS)

# Pins what .venv holds now.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' | grep -viE '^(nvidia-|cuda-|triton)' > constraints.txt
