# Each target sets up what it needs, in .venv. To use an environment that you already have: make test VENV=its/folder
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := setup.py pyproject.toml $(wildcard csrc/*.h csrc/ledger/* csrc/tracer/* csrc/session/* line_memprof/*/*.px[di] line_memprof/*/*.pyx)

# Python:torch. Each Python has to be on PATH as python3.N.
MATRIX ?= 3.10:2.6.0 3.11:2.14.1 3.12:2.15.0 3.13:2.11.0 3.14:latest

VLLM ?= 0.19.0 latest

# The tests already fill the cores, so pools of threads and of compilers would only wait for each other.
test builds trials: export OMP_NUM_THREADS = 1
test builds trials: export OPENBLAS_NUM_THREADS = 1
test builds trials: export TORCHINDUCTOR_COMPILE_THREADS = 1

# pip compiles no bytecode here, to save time. Without a cache of it, each test's process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test builds trials engines quick lint matrix wheel

demo: $(VENV)/.line_memprof-examples
	@if $(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; \
	then $(BIN)/python examples/mistral_attention.py --brief; \
	else echo 'No GPU was found, so this is a dry run.'; \
	  $(BIN)/python -m line_memprof.dry_run.launch examples/mistral_attention.py --brief; fi

test: $(VENV)/.line_memprof-test,lint
	$(BIN)/python -m pytest -n 2 --dist worksteal --ignore tests/native $(OPTIONS)

# Those that compile the native parts in other ways: under sanitizers, from a wheel, and with warnings as errors.
builds: $(VENV)/.line_memprof-test,lint
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/native

# Those that need a large install.
trials: $(VENV)/.line_memprof-trials
	$(BIN)/python -m pytest -n 2 tests/trials

# Each vLLM takes an environment of 10 GB.
engines: $(VLLM:%=.venv-vllm-%/.ready)
	for venv in $(^D); do $$venv/bin/python -m pytest tests/engines || exit; done

.venv-vllm-%/.ready: $(NATIVE)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable . $(subst ==latest,,vllm==$*) pytest trl
	@touch $@

# For $(PYTHON), into dist/. TORCH="2.13.0 2.14.1" narrows the list of releases. It needs micromamba, for an old glibc.
wheel:
	@$(PYTHON) -m venv --clear .venv-wheel
	@.venv-wheel/bin/python -m pip install --quiet --disable-pip-version-check -r tools/requirements.txt
	PATH="$(CURDIR)/.venv-wheel/bin:$$PATH" PYTHONPATH=. .venv-wheel/bin/python tools/make_wheel.py $(TORCH)

# Those that need no torch.
quick: $(VENV)/.line_memprof-test,lint
	$(BIN)/python -m pytest --noconftest tests/analysis tests/planning/test_search.py tests/planning/test_rewriting.py tests/planning/test_options.py tests/test_statements.py tests/sources/test_snapshot_files.py tests/test_sizes.py

lint: $(VENV)/.line_memprof-test,lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --ignore-disjoint-bases --mypy-config-file pyproject.toml line_memprof.tracing._tracer line_memprof.session._signals
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(shell find csrc tests -name '*.h' -o -name '*.cpp')

matrix:
	$(PYTHON) tools/matrix.py $(MATRIX)

$(BIN)/python:
	@$(PYTHON) -m venv $(VENV)

$(VENV)/.line_memprof-%: $(NATIVE) | $(BIN)/python
	@echo 'Installing into $(VENV). The first time, this takes a few minutes.'
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable '.[$*]' $(TORCH)
	@touch $@
