PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
CHECK_PYTHON = $(firstword $(wildcard $(BIN)/python) $(PYTHON))
PIP := $(BIN)/python -m pip install --constraint constraints.txt
# Other packages' plugins would take seconds to import, in each of pytest's processes.
PYTEST := $(BIN)/pytest --disable-plugin-autoload -p xdist -p timeout -p hypothesispytest --timeout 600
NPM_INSTALL := npm install --ignore-scripts --no-package-lock --no-audit --no-fund --loglevel error
# With no NVIDIA card, torch comes from here, and brings no CUDA libraries.
TORCH_INDEX ?= $(shell nvidia-smi -L >/dev/null 2>&1 || echo https://download.pytorch.org/whl/cpu)
WITH_TOOLS := PATH="$(CURDIR)/.tools/bin:$$PATH"

PARSER ?= build/schema2qa-parser
NEWS ?= $(REFERENCE_DATA)/news/ntrex-a.jsonl
KERNELS := $(wildcard kernels/*.cpp kernels/*.h kernels/vector/*)

QUICK_TESTS := tests/translation tests/test_settings.py tests/front/test_overload.py \
	tests/workers/test_blame.py tests/workers/test_policies.py \
	tests/stages/generate/test_scheduler.py

VARIANT ?= cpu
IMAGE ?= seqserve:$(VARIANT)
BUILDER ?= $(shell if docker info >/dev/null 2>&1; then echo docker build; \
	elif command -v podman >/dev/null; then echo podman build; \
	elif command -v buildah >/dev/null; then echo buildah build --layers; fi)

.DEFAULT_GOAL := help
.PHONY: help install run test test-quick test-kernels test-deploy genie-client soak benchmark rehearse-gpu gpu-check image bootleg-env manifests pods tools
.PHONY: lint lint-python lint-kernels lint-playground format lock

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' Makefile

install: $(VENV)/.installed ## Set up .venv, with .venv/bin/seqserve

run: install ## Serve the default model; ARGS="..." passes flags
	@exec $(BIN)/seqserve serve $(ARGS)

test: $(VENV)/.dev ## Run the tests; ARGS="..." goes to pytest
	$(PYTEST) --numprocesses 4 --dist loadfile --no-loadscope-reorder \
		--ignore tests/deploy --ignore tests/rehearsal $(ARGS)

test-quick: $(VENV)/.dev ## Run the tests that start no server
	$(PYTEST) --numprocesses 2 $(QUICK_TESTS) $(ARGS)

test-kernels: build/sanitized/_kernels.so ## Test the kernels under the address and UB sanitizers
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 KERNELS_UNDER_TEST=$< \
		$(PYTEST) --numprocesses 2 --capture=sys tests/kernels $(ARGS)

build/sanitized/_kernels.so: $(KERNELS) kernels/build.py | $(VENV)/.dev
	$(BIN)/python kernels/build.py --sanitize $@

test-deploy: $(VENV)/.dev tools build/kserve-storage ## Test the chart, its pods and the package
	$(WITH_TOOLS) $(PYTEST) --numprocesses 2 --dist loadfile tests/deploy $(ARGS)

# The library of KServe's storage initializer, without the clouds' SDKs.
build/kserve-storage: | $(VENV)/.installed
	$(PIP) --quiet --no-deps --target $@ kserve-storage==0.21.0

pods: $(VENV)/.dev tools ## Record the pods that KServe makes of the chart; needs KSERVE_CONTROLLER
	RECORD_PODS=1 $(WITH_TOOLS) $(PYTEST) -rs tests/deploy/test_controller.py -k recorded_pods

genie-client: ## Install Genie's Node client, so that the tests use it
	$(NPM_INSTALL) --prefix tests/genie

soak: $(VENV)/.dev ## Inject 1,000 faults under load; ARGS="..." passes settings
	$(BIN)/python benchmarks/soak.py $(ARGS)

benchmark: $(VENV)/.benchmark $(if $(SCHEMA2QA),$(PARSER)/held-out.jsonl) ## Compare with CTranslate2
	@test -f "$(NEWS)" || { echo "Set NEWS to a file of sentences: see docs/performance.md." >&2; exit 1; }
	$(BIN)/python benchmarks/compare.py "$(NEWS)" $(if $(SCHEMA2QA),--parser $(PARSER)) $(ARGS)

$(PARSER)/held-out.jsonl: | install
	@test -d "$(SCHEMA2QA)" || { echo "Set SCHEMA2QA to a clone of github.com/stanford-oval/schema2qa." >&2; exit 1; }
	$(BIN)/python benchmarks/training.py parser "$(SCHEMA2QA)" --model facebook/bart-base \
		--output $(PARSER)

# Kept out of .venv, where torch would import it.
build/triton: constraints.txt | $(VENV)/.installed
	rm -rf $@
	$(PIP) --quiet --no-deps --target $@ triton

rehearse-gpu: $(VENV)/.dev build/triton ## Test the GPU kernels and path, with no card
	PYTHONPATH=$(CURDIR)/build/triton TRITON_INTERPRET=1 $(PYTEST) --numprocesses 2 \
		tests/rehearsal --ignore tests/rehearsal/test_compile.py $(ARGS)
	PYTHONPATH=$(CURDIR)/build/triton $(PYTEST) --numprocesses 2 \
		tests/rehearsal/test_compile.py $(ARGS)

gpu-check: ## Prove the GPU path, and write gpu-report.txt. PARTS=1 runs only the first
	@$(CHECK_PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("gpu-check: torch sees no GPU, so nothing was checked.")'
	$(CHECK_PYTHON) tests/device/check.py $(PARTS)

image: ## Build the image: VARIANT=cpu, cuda or cuda126; IMAGE=its name
	@test -n "$(BUILDER)" || { echo "Install docker, podman or buildah, or start docker." >&2; exit 1; }
	$(BUILDER) --build-arg VARIANT=$(VARIANT) --tag $(IMAGE) $(ARGS) .

bootleg-env: ## Make .bootleg, a Python that has the real Bootleg package
	docker/bootleg-env "$(CURDIR)/.bootleg"
	@echo 'Serve with --annotator bootleg-package --bootleg_python .bootleg/bin/python'

manifests: install tools ## Write deploy/, and the chart's schema and dashboard, again
	$(WITH_TOOLS) $(BIN)/python -m charts.generate

tools:
	@$(WITH_TOOLS) tests/deploy/get-tools "$(CURDIR)/.tools"

node_modules: package.json
	$(NPM_INSTALL)
	@touch $@

lint: lint-python lint-kernels lint-playground ## Check style, types, warnings and the import rules

lint-python: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The sanitizers' build has warnings as errors too.
lint-kernels: build/sanitized/_kernels.so
	$(BIN)/clang-format --dry-run --Werror $(KERNELS)

lint-playground: node_modules
	npm run --silent lint

format: $(VENV)/.dev node_modules ## Format the code
	$(BIN)/clang-format -i $(KERNELS)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	npm run --silent format

lock: install ## Bring constraints.txt in line with pyproject.toml; ARGS=--upgrade for newer versions
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-annotate --custom-compile-command 'make lock' --quiet -o constraints.txt $(ARGS)

$(VENV)/.installed: pyproject.toml constraints.txt $(KERNELS) kernels/build.py
	@$(PYTHON) -c 'import sys; sys.version_info[:2] in ((3, 11), (3, 12)) or sys.exit("seqserve needs Python 3.11 or 3.12. Name one: make PYTHON=python3.12 ...")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(if $(TORCH_INDEX),$(PIP) --no-deps --retries 1 --timeout 20 --index-url $(TORCH_INDEX) torch \
		|| echo "torch's CPU build is out of reach. The usual one has some GB of CUDA libraries.")
	$(PIP) --editable '.[train]'
	@touch $@

$(VENV)/.dev $(VENV)/.benchmark: $(VENV)/.%: $(VENV)/.installed
	$(PIP) --editable '.[$*]'
	@touch $@
