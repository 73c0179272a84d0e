# Each target installs what it lacks: system packages through apt, and Python's into .venv.

BUILD_PACKAGES := g++ cmake ninja-build ccache libcli11-dev libfmt-dev libhwy-dev libminizip-dev libprotozero-dev \
	libxxhash-dev nlohmann-json3-dev zlib1g-dev
TEST_PACKAGES := ca-certificates libgmock-dev libgtest-dev libopenmpi-dev openmpi-bin python3-dev python3-venv
LINT_PACKAGES := clang-format-19 clang-tidy-19 git
NEON_PACKAGES := g++-aarch64-linux-gnu googletest qemu-user
SANITIZER_PACKAGES := clang-19 libclang-rt-19-dev

VENV := $(CURDIR)/.venv
PYTHON := $(VENV)/bin/python
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 600
CAMSHAFT := build/bin/camshaft
CXX_FILES = $(shell git ls-files '*.h' '*.cc' '*.c' '*.cuh' '*.cu')

# $(call compile,PRESET) builds everything, and $(call pytest,FOLDER) tests the package built in FOLDER.
compile = cmake --preset $(1) -DPython_EXECUTABLE=$(PYTHON) && cmake --build --preset $(1) --parallel $(JOBS)
pytest = CAMSHAFT_BUILD=$(CURDIR)/$(1) PYTHONPATH=$(CURDIR)/$(1)/python $(PYTHON) -m pytest -q

.PHONY: demo build test test-models lint format test-asan test-tsan test-neon fuzz clean packages sanitizer-packages
.NOTPARALLEL:

demo:
	scripts/install-packages $(BUILD_PACKAGES)
	cmake --preset default -DCAMSHAFT_TESTS=OFF -DCAMSHAFT_PYTHON=OFF
	cmake --build --preset default --parallel $(JOBS)
	@echo; echo "Reading ten handwritten digits, 0 to 9:"
	$(CAMSHAFT) run examples/demo/digits.onnx --inputs examples/demo/digits.npz
	@echo
	$(CAMSHAFT) build examples/demo/digits.onnx -o build/digits.engine
	@echo
	$(CAMSHAFT) bench build/digits.engine

packages:
	scripts/install-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)

$(VENV)/installed: requirements-dev.txt | packages
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --requirement $<
	touch $@

build: $(VENV)/installed
	$(call compile,default)

test: build
	ctest --preset default --parallel $(JOBS)
	$(call pytest,build) --numprocesses $(JOBS)

test-models: build
	$(PYTHON) -m pip install --quiet --requirement bench/requirements.txt
	$(call pytest,build) tests/models
	PYTHONPATH=build/python $(PYTHON) tests/models/timings.py

lint: build
	scripts/install-packages $(LINT_PACKAGES)
	@clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	$(PYTHON) -m mypy scripts tests/fuzz
	$(PYTHON) scripts/check_includes.py
	run-clang-tidy-19 -p build -quiet -j $(JOBS) '^$(CURDIR)/(src|cli|python|tests|bench|examples)/'

format: $(VENV)/installed
	scripts/install-packages $(LINT_PACKAGES)
	@clang-format-19 -i $(CXX_FILES)
	$(PYTHON) -m ruff format

sanitizer-packages:
	scripts/install-packages $(SANITIZER_PACKAGES)

# Python itself is not instrumented, so it gets the runtime preloaded, and its own leaks are not reported.
test-asan: $(VENV)/installed sanitizer-packages
	$(call compile,asan)
	ctest --preset asan --parallel $(JOBS)
	LD_PRELOAD="$$(clang++-19 -print-file-name=libclang_rt.asan-$$(uname -m).so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	$(call pytest,build-asan) --numprocesses $(JOBS) -m 'not resources'

test-tsan: $(VENV)/installed sanitizer-packages
	$(call compile,tsan)
	ctest --preset tsan

test-neon:
	scripts/install-packages $(BUILD_PACKAGES) $(NEON_PACKAGES)
	cmake --preset neon
	cmake --build --preset neon --parallel $(JOBS)
	ctest --preset neon

fuzz: build sanitizer-packages
	$(call compile,asan)
	CAMSHAFT_SEEDS=build-asan/seeds $(call pytest,build) --numprocesses $(JOBS) --basetemp build-asan/seeds/files
	$(PYTHON) tests/fuzz/run.py build-asan build-asan/seeds $(CAMSHAFT_CASES) --seconds $(FUZZ_SECONDS)

clean:
	rm -rf build build-* $(VENV)
