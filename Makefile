# Every target sets up .venv first.
SCALE ?= laptop
OUT ?= out/$(SCALE)
PYTHON ?= $(shell for python in python3 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' 2>/dev/null \
	&& echo $$python && break; done)
# JAX's CUDA build: 12, 13, or 0 for none. 1 takes what suits the card, and 13 on a login node that has none.
# CUDA 13 needs a driver of 580 and compute capability 7.5. A choice of 12 stays until another is named.
FOR_CARD := $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null | \
	awk -F, '/^[0-9]/ {found = 1} $$1 + 0 < 580 || $$2 + 0 < 7.5 {old = 1} END {if (found) print old ? 12 : 13}')
INSTALLED := $(foreach n,12 13,$(if $(wildcard .venv/lib/*/site-packages/jax_cuda$(n)_plugin),$(n)))
SUITED := $(firstword $(filter 12,$(INSTALLED)) $(FOR_CARD) $(INSTALLED))
CUDA ?= $(SUITED)
BUILD := $(if $(filter 1,$(CUDA)),$(or $(SUITED),13),$(filter-out 0,$(CUDA)))
$(if $(filter-out 12 13,$(BUILD)),$(error CUDA cannot be $(CUDA). Give 0, 1, 12 or 13))
OTHER := $(if $(BUILD),$(filter-out $(BUILD),$(INSTALLED)))
READY := .venv/ready-dev$(BUILD:%=-cuda%)
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
PEOPLE := $(if $(HUMAN_DATA),--human-data "$(HUMAN_DATA)")

.PHONY: install reproduce test test-all lint bench bench-peers soak scale-check test-slurm cuda-check gpu-check

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@test -x $(BIN)/pip -o -n "$(PYTHON)" || { echo "jaxcomp needs Python 3.11 or 3.12. Name it: make PYTHON=/path/to/python" >&2; exit 2; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(if $(OTHER),$(BIN)/pip uninstall --quiet --yes jax-cuda$(OTHER)-plugin jax-cuda$(OTHER)-pjrt)
	$(PIP_INSTALL) --editable '.[dev]' $(BUILD:%='jax[cuda%]')
	@$(if $(OTHER),rm -f .venv/ready-dev-cuda$(OTHER);) touch $@ .venv/ready-dev

reproduce: $(READY)
	$(BIN)/jaxcomp reproduce --scale $(SCALE) --out "$(OUT)" $(PEOPLE) $(addprefix --slurm ,$(SLURM))

test: $(READY)
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

# popgym-arcade depends on a fork that would overwrite gymnax.
.venv/ready-environments: $(READY)
	$(PIP_INSTALL) --editable '.[environments]'
	$(PIP_INSTALL) --no-deps popgym-arcade==0.0.7
	@touch $@

# In two parts, since the quick tests compile with fewer optimisations.
test-all: .venv/ready-environments test
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal -m 'slow and not slurm'

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(READY)
	$(BIN)/jaxcomp bench

# The peers need an older gymnax, and so an environment of their own.
build/peers/ready: benchmarks/peers.txt
	$(or $(PEERS_PYTHON),python3.12) -m venv build/peers
	build/peers/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

bench-peers: $(READY) build/peers/ready
	JAXCOMP_PEERS=build/peers/bin/python $(BIN)/jaxcomp bench score

soak: $(READY)
	$(BIN)/python benchmarks/soak.py

scale-check: $(READY)
	$(BIN)/python benchmarks/scale_check.py
	$(BIN)/python benchmarks/folder_check.py

test-slurm: $(READY)
	$(BIN)/pytest -m slurm tests/sweeps/test_slurm.py

cuda-check: $(READY)
	$(BIN)/python benchmarks/launch_check.py
	$(BIN)/python benchmarks/cuda_check.py
	$(BIN)/python benchmarks/gpu_check.py --rehearse

gpu-check: $(READY)
	$(BIN)/python benchmarks/gpu_check.py
