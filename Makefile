# make demo     install into a virtual environment, and train a GCN beside stock PyG
# make check    the quick linters and the core tests: about two minutes, after the first build
# make test     the Python tests, then the C++ tests (under ASan and UBSan with SANITIZE=1)
# make test-emulated   the CUDA and Ascend back ends' tests, on the CPU, under ASan and UBSan
# make test-threads    the C++ tests under ThreadSanitizer, with every loop on several threads
# make test-install    build the C and C++ examples against an installed package
# make test-wheel      install a wheel outside the checkout, alone and with the extras, and use it
# make test-packages   the same from the sdist with GCC and from git with Clang, for each extra;
#                      two full builds, so not run by CI
# make test-arm        cross-compile for Arm, and test the NEON kernels under qemu-user
# make test-interop    beside other frameworks, each in an environment of its own; its parts are
#                      test-fbgemm (with TorchRec), test-mindspore, and test-dgl and test-pyg-lib,
#                      which need micromamba
# make test-oldest     the layers on the oldest torch and PyG that are supported, likewise
# make test-newest     all that needs no PyG, on the newest torch and without PyG, likewise
# make test-sparse     the layers on torch_sparse's SparseTensor, likewise; it compiles torch_sparse,
#                      which takes a quarter of an hour on one core, so it is not run by CI
# make check-cann      check the Ascend back end against the toolkit in the folder CANN, or else in
#                      ASCEND_HOME_PATH; it skips where there is none
# make check-ascend    on an Ascend NPU: build the operators, check them against the CPU, time both
# make fuzz     fuzz the C API and the file readers, each target for FUZZ_SECONDS; not run by CI
# make cuda     compile the CUDA back end with nvcc; a warning or a register spill fails it
# make cuda-wheel   a wheel with the CUDA back end, in dist/; needs nvcc but no GPU
# make lint     check formatting, lint and types
# make format   reformat in place
# make clean    remove what was built; the virtual environment stays

PYTHON ?= python3
VENV ?= .venv
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
# Most of torch is never imported, so bytecode is written on first use rather than by pip.
export PIP_COMPILE := false
unexport PYTHONDONTWRITEBYTECODE
CTEST := $(BIN)/ctest --parallel $(JOBS) --output-on-failure --progress --no-tests=error
# Workers run side by side, so OpenMP's threads should not spin.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest -n $(JOBS)

# pip, the C++ tests and clang-tidy share one build, so that the kernels are compiled once.
BUILD := build/release
SANITIZING := $(if $(filter 1,$(SANITIZE)),ON,OFF)
TEST_BUILD := $(if $(filter ON,$(SANITIZING)),build/sanitize,$(BUILD))
IN_CI := $(if $(filter true,$(CI)),ON,OFF)
CMAKE := $(BIN)/cmake -S . -G Ninja --log-level=WARNING
CONFIGURE := $(CMAKE) -DROWFOLD_TESTS=ON \
	-DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DCMAKE_REQUIRE_FIND_PACKAGE_GTest=$(IN_CI)

INSTALLED := $(BUILD)/installed-in-$(notdir $(abspath $(VENV)))
# Folders are listed too, so that deleting a file counts as a change.
SOURCES := CMakeLists.txt pyproject.toml \
	$(shell find include src python -name __pycache__ -prune -o -print)
CXX_FILES = $(wildcard $(shell git ls-files -co --exclude-standard '*.h' '*.c' '*.cpp' '*.cuh' '*.cu'))

.PHONY: demo check test test-python test-cpp test-emulated test-threads test-install test-arm
.PHONY: test-wheel test-packages test-interop test-fbgemm test-dgl test-mindspore test-oldest
.PHONY: check-cann check-ascend
.PHONY: test-pyg-lib test-newest test-sparse fuzz cuda cuda-wheel lint lint-style lint-types format clean
.NOTPARALLEL:
# Without this, make would compile the folder src/cpu/attention from a newer attention.cpp.
.SUFFIXES:

demo: $(INSTALLED)
	$(BIN)/rowfold train --compare

# Left out are the tests that compile models, start other processes or measure.
CORE_TESTS := operations tables layers test_properties.py test_layering.py test_interface.py
check: lint-types
	$(PYTEST) -q -r fE $(addprefix tests/python/,$(CORE_TESTS)) \
		-k "not (tool_chain or distributed or compil or differential or loads_on_first_use)"

test: test-python test-cpp

test-python: $(INSTALLED) $(VENV)/.has-test
	$(PYTEST)

test-cpp: $(if $(filter ON,$(SANITIZING)),$(VENV)/.has-build,$(INSTALLED))
	$(CONFIGURE) -B $(TEST_BUILD) -DROWFOLD_SANITIZE=$(SANITIZING)
	$(BIN)/cmake --build $(TEST_BUILD)
	$(CTEST) --test-dir $(TEST_BUILD) --label-exclude emulated

# Each shared case runs in three orders of threads and blocks. Python cannot load a sanitized
# library, so its tests get a second build.
test-emulated: $(INSTALLED) $(VENV)/.has-test
	$(CONFIGURE) -B build/sanitize -DROWFOLD_SANITIZE=ON -DROWFOLD_EMULATED=ON
	$(BIN)/cmake --build build/sanitize \
		--target rowfold_emulator_tests rowfold_cuda_tests rowfold_ascend_tests
	$(CTEST) --test-dir build/sanitize --label-regex emulated
	$(CONFIGURE) -B $(BUILD) -DROWFOLD_EMULATED=ON
	$(BIN)/cmake --build $(BUILD) --target rowfold_cuda_emulated
	ROWFOLD_EMULATED_LIBRARY=$(abspath $(BUILD))/librowfold_cuda_emulated.so $(PYTEST) -m emulated

# Left out are the tests of what this build changes (its instruction sets, and how work is shared),
# and those of other executables.
test-threads: $(VENV)/.has-build
	$(CONFIGURE) -B build/threads -DROWFOLD_SANITIZE_THREADS=ON
	$(BIN)/cmake --build build/threads --target rowfold_tests
	TSAN_OPTIONS=halt_on_error=1 $(CTEST) --test-dir build/threads \
		--exclude-regex 'InstructionSets|DefaultBackend|ThreadsFor|HeldUp/default|NOT_BUILT|RandomCalls'

test-install: $(INSTALLED)
	scripts/test-install $(BUILD)

test-wheel: $(INSTALLED) $(VENV)/.has-lint
	scripts/test-wheel $(BUILD)

test-packages: $(VENV)/.has-build $(VENV)/.has-lint $(VENV)/.has-packages
	CXX=g++ scripts/test-wheel sdist
	CXX=clang++ scripts/test-wheel git

test-arm: $(VENV)/.has-build
	scripts/test-arm

check-cann: $(VENV)/.has-build
	scripts/check-cann "$(CANN)"

# The interpreter that has MindSpore is the caller's, and the virtual environment only lends CMake.
check-ascend: $(VENV)/.has-build
	PYTHON="$$(PATH="$${PATH#"$(BIN):"}"; command -v $(PYTHON) || echo $(PYTHON))" scripts/ascend-check

fuzz: $(INSTALLED) $(VENV)/.has-fuzz
	tests/fuzz/run $(FUZZ_SECONDS)

cuda: $(VENV)/.has-build
	$(CMAKE) -B build/cuda -DROWFOLD_CUDA=ON -DROWFOLD_WERROR=ON
	$(BIN)/cmake --build build/cuda --target rowfold_cuda rowfold_cuda_fallbacks

cuda-wheel: $(VENV)/.has-build
	ROWFOLD_CUDA=ON $(BIN)/pip wheel --no-build-isolation --no-deps -C build-dir=build/wheel -w dist .

# In order of cost: the first needs nothing to be built.
lint-style: $(VENV)/.has-lint
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check

lint-types: lint-style $(INSTALLED) $(VENV)/.has-test
	$(BIN)/mypy

lint: lint-types
	$(CONFIGURE) -B $(BUILD) -DROWFOLD_EMULATED=ON
	@printf '%s\n' $(filter %.cpp %.cu,$(CXX_FILES)) | grep -oFf - $(BUILD)/compile_commands.json \
		| sort -u | xargs -t -n 4 -P $(JOBS) $(BIN)/clang-tidy --quiet -p $(BUILD)

format: $(VENV)/.has-lint
	@$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

clean:
	rm -rf build dist .mypy_cache .pytest_cache .ruff_cache

$(INSTALLED): $(SOURCES) $(VENV)/.has-build
	$(BIN)/pip install --no-build-isolation -C build-dir=$(BUILD) -C build.targets=_core ".[all]"
	@touch $@

# One build of rowfold works with any release of torch, so these environments link to the installed
# package rather than compiling another. Each is a dependency group in pyproject.toml.
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("platlib"))'
LINK = ln -sfn "$$($(BIN)/python $(SITE_PACKAGES))"/rowfold* "$$($(<D)/bin/python $(SITE_PACKAGES))"
PYTEST_THERE = OMP_WAIT_POLICY=passive $(<D)/bin/pytest
LAYER_TESTS := layer_table accelerate sampling sparse_matrix fallbacks tool_chain differential drop_in

test-interop: test-fbgemm test-dgl test-pyg-lib test-mindspore

test-fbgemm: build/env-fbgemm/.has-torchrec $(INSTALLED)
	$(LINK)
	ROWFOLD_REQUIRE_FBGEMM=1 ROWFOLD_REQUIRE_TORCHREC=1 $(PYTEST_THERE) \
		tests/interop/test_fbgemm.py tests/interop/test_torchrec.py

test-dgl: build/env-dgl/.ready $(INSTALLED)
	$(LINK)
	DGLBACKEND=pytorch ROWFOLD_REQUIRE_DGL=1 $(PYTEST_THERE) tests/interop/test_dgl_*.py

test-pyg-lib: build/env-pyg-lib/.ready $(INSTALLED)
	$(LINK)
	$(<D)/bin/python -c "import pyg_lib, torch_cluster, torch_scatter"
	$(PYTEST_THERE) $(addprefix tests/python/supplied/test_,real_packages.py patch.py)

test-mindspore: build/env-mindspore/.ready $(INSTALLED)
	$(LINK)
	$(CONFIGURE) -B $(BUILD) -DROWFOLD_EMULATED=ON
	$(BIN)/cmake --build $(BUILD) --target rowfold_ascend_bridge
	ROWFOLD_ASCEND_BRIDGE=$(abspath $(BUILD))/librowfold_ascend_bridge.so \
		ROWFOLD_REQUIRE_MINDSPORE=1 $(PYTEST_THERE) tests/interop/test_mindspore*.py

test-oldest: build/env-oldest/.ready $(INSTALLED)
	$(LINK)
	$(PYTEST_THERE) -n $(JOBS) -k "not every_graph and not inductor" \
		$(LAYER_TESTS:%=tests/python/layers/test_%.py) \
		$(addprefix tests/python/supplied/test_,loaders.py patch.py)

test-newest: build/env-newest/.ready $(INSTALLED)
	$(LINK)
	$(PYTEST_THERE) -n $(JOBS) $(addprefix tests/python/,operations tables test_without_pyg.py \
		layers/test_dgl.py layers/test_sparse_matrix.py)

test-sparse: build/env-sparse/.has-torch-sparse $(INSTALLED)
	$(LINK)
	$(<D)/bin/python -c "import torch_geometric as pyg; assert pyg.typing.WITH_TORCH_SPARSE"
	$(PYTEST_THERE) -n $(JOBS) $(LAYER_TESTS:%=tests/python/layers/test_%.py)

# uv unpacks the gigabytes that torch brings in half of pip's time, and only once for all of them.
INSTALL_THERE = $(BIN)/uv pip install --quiet --system-certs --python $(@D)/bin/python

build/env-%/.ready: pyproject.toml | $(VENV)/.has-packages
	$(BIN)/python -m venv --without-pip $(@D)
	$(INSTALL_THERE) --group $*
	@touch $@

build/env-fbgemm/.has-torchrec: build/env-fbgemm/.ready
	$(INSTALL_THERE) --no-deps "torchrec==1.9.*"
	@touch $@

build/env-sparse/.has-torch-sparse: build/env-sparse/.ready
	PATH="$(abspath $(@D))/bin:$$PATH" FORCE_ONLY_CPU=1 MAX_JOBS=$(JOBS) \
		$(INSTALL_THERE) --no-build-isolation torch_scatter torch_sparse
	@touch $@

build/env-dgl/.ready build/env-pyg-lib/.ready: build/env-%/.ready: tests/interop/%.yml | $(VENV)/.has-build
	@command -v micromamba >/dev/null || { echo "This environment needs micromamba" >&2; exit 1; }
	rm -rf $(@D)
	micromamba create -y -q -p $(abspath $(@D)) -f $< --override-channels -c conda-forge
	@touch $@

# One of the dependency groups in pyproject.toml.
$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/pip install --quiet --group $*
	@touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
