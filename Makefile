# Each target installs its Python dependencies into a virtual environment.
find_command = $(shell $(1) -c '' 2>/dev/null && echo $(1))
PYTHON ?= $(or $(call find_command,python$(shell cat .python-version)),python3)
WHEEL_PYTHONS ?= $(or $(strip $(foreach version,3.14 3.15,$(call find_command,python$(version)))),python3)
CLANG ?= clang
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
KERNELS := $(wildcard disen/_core/*.pyx disen/_core/*.pxd disen/_core/*.h)
KERNEL_TESTS := tests/kernels tests/graph tests/coupling/test_objective.py \
	tests/coupling/test_mesh.py tests/ipgdn/test_ensemble_models.py \
	tests/ipgdn/test_blocks.py tests/ipgdn/test_gradients.py tests/ipgdn/test_large_graphs.py \
	tests/generative/test_graphs.py tests/test_hard_inputs.py \
	-k "not (leak_memory or memory_limit_error or nndescent_recall)"
# Without cached bytecode, each worker and each subprocess of a test compiles disen again.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := -m pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal

# Compile a copy of the sources in build/TARGET with the environment variables $(1), so
# that the checkout keeps its own kernels.
define build_copy
	rm -rf build/$@ && mkdir -p build/$@
	tar -c --exclude='*.so' disen tests benchmarks pyproject.toml setup.py README.md LICENSE \
		| tar -xC build/$@
	cd build/$@ && DISEN_TARGETS=native,float64 $(1) $(PIP) wheel --no-deps .
	cd build/$@ && $(BIN)/python -m zipfile --extract disen-*.whl .
endef

.PHONY: demo test sanitize test-clang test-aarch64 lint docs wheel bench clean

demo: $(VENV)/built
	$(BIN)/disen demo --overwrite

test: $(VENV)/group-test $(VENV)/built-float64
	$(BIN)/python $(PYTEST)

# Leak detection is off because Python frees little at exit; tests/test_hard_inputs.py
# checks for leaks.
sanitize: $(VENV)/group-test
	$(call build_copy,DISEN_SANITIZE=1)
	cd build/$@ && LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc \
		$(BIN)/python -m pytest --capture=sys $(KERNEL_TESTS)

test-clang: $(VENV)/group-test
	$(call build_copy,CC="$(CLANG)" LDSHARED="$(CLANG) -shared")
	cd build/$@ && $(BIN)/python -c 'from disen import _core; assert _core.cpu.has_openmp()'
	cd build/$@ && $(BIN)/python $(PYTEST) tests/test_runtime.py $(KERNEL_TESTS)

# Needs micromamba, gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user. The
# excluded tests start a second interpreter or need the float64 target.
AARCH64_PREFIX := $(abspath build/aarch64-python)
test-aarch64: $(AARCH64_PREFIX)/installed
	$(call build_copy,CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" \
		CFLAGS="-DNDEBUG -I$(AARCH64_PREFIX)/include/python3.14" \
		DISEN_TARGETS=baseline \
		SETUPTOOLS_EXT_SUFFIX=.cpython-314-aarch64-linux-gnu.so)
	cd build/$@ && qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu \
		$(AARCH64_PREFIX)/bin/python -m pytest tests/kernels \
		--ignore=tests/kernels/test_simd_targets.py -k "not barnes_hut_error"

$(AARCH64_PREFIX)/installed: | $(VENV)/bin/python
	micromamba create --quiet --yes --prefix $(@D) --platform linux-aarch64 \
		--channel conda-forge python=3.14
	$(PIP) install --target $(@D)/lib/python3.14/site-packages --only-binary=:all: \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
		scikit-learn narwhals psutil tqdm pandas pytest hypothesis
	@touch $@

lint: $(VENV)/group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint $(filter-out %.h,$(KERNELS))
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: $(VENV)/group-docs
	rm -rf build/docs docs/generated
	$(BIN)/sphinx-build --fail-on-warning --quiet docs build/docs

# Writes the sdist, and from it one manylinux wheel for each of WHEEL_PYTHONS.
wheel: $(VENV)/wheel-tools
	rm -rf build/wheel dist/disen-*
	$(BIN)/python -m build --quiet --sdist
	for python in $(WHEEL_PYTHONS); do \
		$$python -m venv --clear --without-pip build/wheel/venv && \
		DISEN_TARGETS=all $(PIP) --python build/wheel/venv wheel --no-deps --no-cache-dir \
			--wheel-dir build/wheel dist/disen-*.tar.gz || exit; \
	done
	PATH="$(BIN):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl

# The baseline libraries need about 3 GB, so only this target installs them.
# They share the OpenMP runtime with disen, so its spin count is set to their default.
bench: $(VENV)/group-bench
	$(BIN)/asv machine --yes
	GOMP_SPINCOUNT=300000 $(BIN)/asv run --python=$(BIN)/python --set-commit-hash=$$(git rev-parse HEAD)

clean:
	rm -rf $(VENV) build dist docs/generated *.egg-info disen/_core/*.so disen/_core/*/*.so

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/built: pyproject.toml setup.py $(KERNELS) | $(VENV)/bin/python
	@echo "Installing disen and compiling its kernels, which takes a minute or two."
	$(PIP) install --editable '.[cli]'
	@touch $@

# Adds the double-precision kernels, which only the gradient checks use.
$(VENV)/built-float64: $(VENV)/built
	DISEN_TARGETS=float64 $(PIP) install --no-deps --editable .
	@touch $@

$(VENV)/wheel-tools: pyproject.toml | $(VENV)/bin/python
	$(PIP) install --group wheel
	@touch $@

$(VENV)/group-%: $(VENV)/built
	$(PIP) install --group $*
	@touch $@
