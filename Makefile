SCALE ?= quick
export SCALE
# The newest llvmlite has no wheel for some platforms, such as Intel Macs, and building it needs LLVM.
export PIP_PREFER_BINARY ?= 1

ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
EXE := .exe
else
PYTHON ?= python3
BIN := .venv/bin
endif
# The short ones come last, so that no core waits long for another.
EXPERIMENTS := ridge logistic sgd errata worst-case tightness fast-rate training hypothesis plugins local kernels margins lp regularization layerwise banach on-average forecast

.PHONY: all index test test-slow test-browser test-wheel test-lowest test-newest test-torch lint benchmark help $(EXPERIMENTS)
CORES = $(shell $(BIN)/python -c "import joblib; print(min(joblib.cpu_count(), 8))")
# Short experiments spend much of their time on one core, so they run side by side.
SIDE_BY_SIDE = $(if $(filter full,$(SCALE)),-j 1,-j $(CORES) JOBS=1)

all: .venv/installed ## run every experiment into results/ (SCALE=full: publication size)
	@$(MAKE) --no-print-directory $(SIDE_BY_SIDE) BRIEF=1 $(EXPERIMENTS)
	@$(MAKE) --no-print-directory index

# Among others, an experiment prints one line: its title, and any bound of ours that it violates.
$(EXPERIMENTS): SCRIPT = experiments/$(subst -,_,$@).py
$(EXPERIMENTS): .venv/installed
ifdef BRIEF
	@output=$$($(BIN)/python $(SCRIPT) 2>&1) || { printf '%s\n' "$$output" >&2; exit 1; }; \
	  news=$$(printf '%s\n' "$$output" | grep -E -m 1 '^A (corrected|local) bound is violated'); \
	  printf '%-15s %s\n' $@ "$$(sed -n '1s/"""//p' $(SCRIPT))$${news:+ $$news}"
else
	@$(BIN)/python $(SCRIPT)
endif

index: .venv/installed ## write results/index.html across the experiments that have run
	@$(BIN)/stabexp index results

test: .venv/installed-dev ## run the quick tests
	$(BIN)/pytest -q -n auto --maxprocesses 4

test-slow: .venv/installed-dev ## run the longer tests, the sweeps and the simulations
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m "slow or thorough"

test-browser: .venv/installed-browser ## open the pages in the Chromium on PATH
	$(BIN)/pytest -q -m browser tests/report/test_browser.py

test-wheel: .venv/installed-dev ## install the wheel in a clean environment and use it
	bash .ci/check-install wheel

test-lowest: .venv/installed-dev ## run the tests with the lowest declared dependency versions
	bash .ci/check-lowest

test-newest: ## run the tests with the newest dependencies that PYTHON=... can install
	bash .ci/check-newest "$(PYTHON)"

test-torch: .venv/installed-dev ## test the PyTorch support, in an environment that has the library
	bash .ci/check-torch

lint: .venv/installed-dev ## check style, types and the layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-dev ## time stabexp beside its baselines, into results/benchmark/
	$(BIN)/python benchmarks/run.py

help: ## show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' Makefile
	@for name in $(EXPERIMENTS); do \
	  printf 'make %-15s experiment: ' $$name; \
	  sed -n '1s/"""//p' experiments/$$(echo $$name | tr - _).py; \
	done

$(BIN)/python$(EXE):
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "stabexp needs Python 3.11 or newer: run make PYTHON=/path/to/python")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python$(EXE)
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python$(EXE)
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch .venv/installed $@
