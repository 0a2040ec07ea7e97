# GPUS="0 1"  the GPUs to use (default: all; with none, CPU cores)
# DATA=DIR    FloodNet images (default: generated ones)
# ARGS="..."  more options for gpuscale, or "-- COMMAND"

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRA := $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda || echo tensorflow)
OPTIONS = $(if $(GPUS),--gpus "$$GPUS") $(if $(DATA),--data "$(patsubst ~/%,$$HOME/%,$(DATA))") $(ARGS)
ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
cross-validate = echo; echo cross-validate $(1); $(BIN)/gpuscale-model cross-validate $(1) $(OPTIONS) || exit
comma := ,
export GPUS

.PHONY: help setup strong-scaling weak-scaling paper plots gpu-check test test-slurm accuracy lint benchmark

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "make %-16s%s\n", $$1, $$2}'
	@echo; sed -n '1,3s/^# //p' Makefile

setup: $(VENV)/.run ## Create the environment; the other targets do so when they need it

strong-scaling: $(VENV)/.run ## The same work on more devices
	@$(BIN)/gpuscale strong $(OPTIONS)

weak-scaling: $(VENV)/.run ## More data on more devices, and on the same devices
	@$(BIN)/gpuscale weak $(OPTIONS)

paper: $(VENV)/.run ## The flood paper's protocol: its Figures 4 to 7
	@$(BIN)/gpuscale run experiments/paper.toml $(OPTIONS)

plots: $(VENV)/.run ## Figures and reports of every study in results/, again from the CSV files
	@find results -name study.json | sort | { status=0; while read -r study; do \
		$(BIN)/gpuscale report "$${study%/*}" $(ARGS) || status=$$?; done; exit $$status; }

gpu-check: ## Check the measurements on this machine's GPUs; installs nothing
	@test -e $(VENV)/.run || nvidia-smi -L >/dev/null 2>&1 || \
		{ echo "Error: There is no GPU to check: nvidia-smi is missing or lists none." >&2; exit 2; }
	@PYTHONPATH="$(CURDIR)/bench:$(CURDIR)/model$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m gpuscale check $(OPTIONS)

test: $(VENV)/.dev ## Run the tests
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

test-slurm: $(VENV)/.dev ## Install Slurm (Debian, as root), and run studies on two nodes of it on loopback
	@PATH=$$PATH:/usr/sbin; \
		for program in slurmctld slurmd srun munged ip; do command -v $$program >/dev/null || missing=1; done; \
		test -z "$$missing" || { $(ROOT) apt-get update -qq && $(ROOT) env DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq slurmctld slurmd slurm-client munge iproute2; }
	$(ROOT) unshare --net $(BIN)/python -B -m pytest -p no:cacheprovider tests/slurm $(ARGS)

accuracy: $(VENV)/.pretrained ## Cross-validate the flood classifiers on DATA: the table in docs/flood.md
	@for options in "" "--network resnet18"; do for folds in "" --consecutive; do \
		$(call cross-validate,flood-supervised $$options $$folds); done; done
	@for workload in flood-supervised flood-semi; do $(call cross-validate,$$workload --labels 40 --epochs 8); done

lint: $(VENV)/.dev ## ruff on everything; mypy and the direction of imports on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: $(VENV)/.dev ## Time the trainers beside plain Keras, and each command at two sizes
	$(BIN)/pytest tests/benchmarks $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpuscale needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

# pip takes a half-unpacked package for a whole one, so an install that was cut short is done over.
define install
	@again=$$(test -e $(VENV)/.installing && echo --force-reinstall); touch $(VENV)/.installing; \
		echo "Installing gpuscale[$(1)] in $(VENV)"; $(BIN)/python -m pip install --quiet $$again --editable ".[$(1)]"
	@mv $(VENV)/.installing $@
endef

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(call install,$(EXTRA))

$(VENV)/.pretrained: $(VENV)/.run
	$(call install,$(EXTRA)$(comma)pretrained)

$(VENV)/.dev: $(VENV)/.run
	$(call install,$(EXTRA)$(comma)dev)
