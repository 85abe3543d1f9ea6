# Every target sets up .venv first.
SCALE ?= laptop
OUT ?= out/$(SCALE)
PYTHON ?= $(shell for python in python3 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' 2>/dev/null \
	&& echo $$python && break; done)
# A login node has no card: there, `make install CUDA=1` takes JAX's CUDA build for the jobs.
CUDA ?= $(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo 1)
comma := ,
EXTRAS := dev$(if $(filter-out 0,$(CUDA)),$(comma)cuda)
READY := .venv/ready-$(EXTRAS)
BIN := .venv/bin
PEOPLE := $(if $(HUMAN_DATA),--human-data "$(HUMAN_DATA)")

.PHONY: install reproduce test test-all lint bench soak scale-check test-slurm cuda-check gpu-check

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@test -x $(BIN)/pip -o -n "$(PYTHON)" || { echo "jaxcomp needs Python 3.11 or 3.12. Name it: make PYTHON=/path/to/python" >&2; exit 2; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[$(EXTRAS)]'
	@touch $@ .venv/ready-dev

reproduce: $(READY)
	$(BIN)/jaxcomp reproduce --scale $(SCALE) --out "$(OUT)" $(PEOPLE) $(addprefix --slurm ,$(SLURM))

test: $(READY)
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

test-all: $(READY)
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile -m 'not slurm'

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(READY)
	$(BIN)/jaxcomp bench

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

gpu-check: $(READY)
	$(BIN)/python benchmarks/gpu_check.py
