# Each target installs what it needs: system packages through apt, and the rest into .venv.

PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
# Every build gets the same compiler name, so that ccache reuses the release preset's objects for the wheel.
export CXX
# Packages are installed without bytecode, so Python must be allowed to cache the modules that it imports.
unexport PYTHONDONTWRITEBYTECODE
export DRAGONET_TEST_OLDEST_QNN := $(CURDIR)/build/qnn-2.47/onnxruntime_qnn
export DRAGONET_TEST_EXECUTORCH := $(CURDIR)/build/executorch
# The compiler takes long to build under the sanitizers, so that is left to the sweep.
SANITIZED_COMPILER := OFF
JOBS := $(shell nproc)
FUZZ_SECONDS := 1200
FUZZ_LIMITS = -max_total_time=$(FUZZ_SECONDS) -timeout=20 -rss_limit_mb=3000
RELEASE_PYTHON = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')
RESULTS := $(CURDIR)/build/results

SOURCES := pyproject.toml CMakeLists.txt $(shell find cmake include src tools python -type f -not -path '*/__pycache__/*')
CPP := $(shell find include src tools java python tests examples benchmarks -name '*.cpp' -o -name '*.h' -o -name '*.hpp' -o -name '*.c')
JAVA := $(shell find android java tests -name '*.java' -not -path '*/build/*')
PHOTO = $$(python -c 'import skimage.data; print(skimage.data.data_dir)')/chelsea.png

.PHONY: demo test build-cpp test-cpp test-python test-java test-threads fuzz sweep sweep-executorch lint lint-workflow tidy operators workarounds format wheel release benchmark benchmark-npu benchmark-llm benchmark-arm test-clang
.NOTPARALLEL:

demo: $(VENV)/installed $(VENV)/group-demo
	dragonet compile timm/resnet18.a1_in1k --target SM8650 --target cpu --output build/resnet18.dgn
	dragonet run build/resnet18.dgn "$(PHOTO)" --target SM8650
	dragonet run build/resnet18.dgn "$(PHOTO)" --target cpu

test: test-cpp test-python

build-cpp: $(VENV)/group-build
	@tools/apt-install g++ googletest qemu-user g++-aarch64-linux-gnu ccache default-jdk-headless
	$(call build,asan,-DDRAGONET_COMPILER=$(SANITIZED_COMPILER))
	for preset in release aarch64 aarch64-npu; do $(call build,$$preset) || exit 1; done

# Runs the C++ tests natively, under the sanitizers, as arm64, and on an emulated x86 without AVX2.
test-cpp: build-cpp
	rm -rf $(RESULTS)/release $(RESULTS)/asan $(RESULTS)/aarch64
	printf '%s\n' asan aarch64 release | xargs -P $(JOBS) -I {} env GTEST_OUTPUT=xml:$(RESULTS)/{}/ ctest --preset {}
	test "$$(uname -m)" != x86_64 || qemu-x86_64 -cpu Nehalem build/release/c_api_test --gtest_brief=1

# Runs pytest against the installed wheel. That includes the JUnit tests, and tests of the presets' build products.
test-python: build-cpp $(VENV)/installed $(VENV)/group-test build/qnn-2.47 build/executorch
	@tools/apt-install junit4 aapt android-framework-res pkg-config espeak-ng
	pytest -q -n $(JOBS) --dist loadgroup --junitxml=$(RESULTS)/python.xml

# Runs the C++ tests as arm64 built by Clang, which is the compiler for phones.
test-clang: $(VENV)/group-build
	@tools/apt-install g++-aarch64-linux-gnu googletest qemu-user ccache clang-22
	$(call build,aarch64-clang)
	ctest --preset aarch64-clang

# Runs only the Java tests, which `test` includes.
test-java: $(VENV)/installed $(VENV)/group-test
	@tools/apt-install googletest ccache default-jdk-headless junit4 espeak-ng
	$(call build,release) --target dragonet_jni
	pytest -q tests/python/test_java.py

test-threads: $(VENV)/group-build
	@tools/apt-install g++ googletest ccache
	$(call build,tsan)
	ctest --preset tsan

# Corpora and findings stay in build/fuzz.
fuzz: $(VENV)/installed $(VENV)/group-test $(VENV)/group-fuzz build/executorch
	@tools/apt-install clang-19 libclang-rt-19-dev llvm-19 googletest ccache
	CC=clang-19 CXX=clang++-19 $(call build,fuzz)
	python tests/fuzz/write_programs.py build/fuzz/programs
	build/fuzz/fuzzer --seeds build/fuzz/corpus build/fuzz/programs/*.dgn tests/files/v1/*.dgn
	cd build/fuzz && printf '%s\n' program operator tokenizer template input_list array photo frame tiling wav speech | xargs -P $(JOBS) -I {} \
	  ./fuzzer --{} corpus/{} -artifact_prefix={}- -max_len=500000 -len_control=50 -entropic_scale_per_exec_time=1 -malloc_limit_mb=256 $(FUZZ_LIMITS)
	cd build/fuzz && python $(CURDIR)/tests/fuzz/fuzz_pte.py corpus/pte -artifact_prefix=pte- $(FUZZ_LIMITS)

sweep: SANITIZED_COMPILER := ON
sweep: test test-threads test-clang lint-workflow release
	DRAGONET_FUZZ_ROUNDS=10000 build/asan/fuzz_test
	pytest -q -n $(JOBS) -m sweep

# STORIES is the path of ExecuTorch's stories260k_hybrid_llama_qnn.pte, if you have it.
sweep-executorch: $(VENV)/installed $(VENV)/group-test build/executorch
	DRAGONET_TEST_STORIES="$(STORIES)" pytest -q -n $(JOBS) -m '' tests/python/test_importers.py

lint: $(VENV)/installed $(VENV)/group-lint
	clang-format --dry-run --Werror $(CPP) $(JAVA)
	ruff format --check .
	ruff check .
	mypy

lint-workflow: build/workflow-lint
	PATH=$(CURDIR)/$</bin:$$PATH actionlint .github/workflows/*.yml
	$</bin/shellcheck tools/release/build-wheel

tidy: $(VENV)/group-build $(VENV)/group-lint
	@tools/apt-install googletest default-jdk-headless
	tools/run-tidy

operators: $(VENV)/installed
	python tools/operator_table.py > build/operators.md
	mv build/operators.md docs/operators.md

workarounds: $(VENV)/installed
	python tools/workaround_table.py > build/npu.md
	mv build/npu.md docs/npu.md

format: $(VENV)/group-lint
	clang-format -i $(CPP) $(JAVA)
	ruff format .

benchmark: $(VENV)/installed $(VENV)/group-test build/peers
	python benchmarks/latency.py --peers build/peers/bin/python --chart docs/performance.svg

benchmark-arm: $(VENV)/installed $(VENV)/group-test build/peers build/peers-aarch64 build/qemu
	@tools/apt-install g++-aarch64-linux-gnu googletest ccache clang-22 llvm-22
	$(call build,aarch64-clang) --target dragonet-run
	python benchmarks/arm_instructions.py --peers build/peers/bin/python
	python benchmarks/arm_loops.py

benchmark-npu: $(VENV)/installed $(VENV)/group-test build/peers
	python benchmarks/npu.py --peers build/peers/bin/python

benchmark-llm: $(VENV)/installed build/peers
	python benchmarks/llm.py --peers build/peers/bin/python

wheel: $(VENV)/group-build
	@tools/apt-install g++
	rm -rf dist
	pip wheel --quiet --no-deps --no-build-isolation --wheel-dir dist --config-settings build-dir=build/wheel .

# Builds the portable wheel into wheelhouse/. It needs micromamba.
release:
	tools/release/build-wheel $(RELEASE_PYTHON)

build = cmake --preset $(1) $(2) -DCMAKE_CXX_COMPILER_LAUNCHER=ccache $(CMAKE_ARGS) --log-level=WARNING && cmake --build --preset $(1)

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Dragonet needs Python 3.11 or later: make PYTHON=...")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || tools/apt-install python3-venv
	@$(PYTHON) -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null || tools/apt-install python3-dev
	$(PYTHON) -m venv $(VENV)
	pip install --quiet 'pip>=25.1'

$(VENV)/group-%: pyproject.toml | $(VENV)/bin/pip
	pip install --quiet --no-compile --group $*
	@touch $@

$(VENV)/installed: $(SOURCES) $(VENV)/group-build
	$(MAKE) --no-print-directory wheel
	pip install --quiet --force-reinstall --no-deps dist/*.whl
	pip install --quiet --no-compile dist/*.whl
	@touch $@

build/qnn-2.47: | $(VENV)/bin/pip
	pip install --quiet --no-deps --target $@ onnxruntime-qnn==2.3.0

# ExecuTorch writes the tests' .pte files in a separate process. --no-deps keeps it from installing a second torch.
build/executorch: | $(VENV)/bin/pip
	pip install --quiet --no-deps --no-compile --target $@ executorch==1.6.0 flatbuffers py-cpuinfo ruamel.yaml tabulate

build/peers-aarch64: | $(VENV)/bin/pip
	pip install --quiet --no-deps --no-compile --target $@ --platform manylinux_2_28_aarch64 --only-binary :all: \
	  executorch==1.6.0 onnxruntime==1.32.0

# Counting instructions needs qemu's plugins, which Debian's build lacks.
build/qemu:
	@command -v micromamba >/dev/null || { echo "Counting instructions needs micromamba, for conda-forge's qemu." >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge qemu-execve-aarch64=10.2

build/workflow-lint:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --override-channels --channel conda-forge actionlint shellcheck

build/peers: benchmarks/peers.txt | $(VENV)/bin/pip
	python -m venv $@
	$@/bin/pip install --quiet -r $<
	@touch $@
