PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(CURDIR)/client:$(CURDIR)/protocol:$(CURDIR)/server:$(CURDIR)/cli
NATIVE := server/augd_server/device/native
POCL := .venv-opencl/etc/OpenCL/vendors
# The GPU machine's Python.
GPU_PYTHON ?= 3.12
SIMULATED := tests/macos $(addprefix tests/server/test_,card.py choice.py drivers.py)
TYPE_CHECKS := mypy-linux mypy-win32 mypy-darwin
# The tests start hundreds of Pythons, and each would compile augd again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test test-simulated test-vision test-platforms test-windows lint $(TYPE_CHECKS) docs wheels kernels bench gpu-wheels gpu-check soak fuzz pins clean

demo: .venv/.demo kernels
	$(BIN)/python examples/demo.py

check: lint kernels
	$(BIN)/pytest -q -n 2 --profile=cpu tests/kernels tests/protocol tests/client tests/files

test: lint docs kernels .venv/.nnunet .venv-opencl/.pocl
	$(BIN)/pytest -q -n 2 tests $(addprefix --ignore=tests/,vision installed scale) $(addprefix --ignore=,$(SIMULATED)) --opencl=$(POCL)
	$(BIN)/pytest -q --doctest-modules client

# Cards that fail, odd drivers and macOS. Each of these tests starts servers of its own, and waits for their faults.
test-simulated: .venv/.test kernels .venv-opencl/.pocl
	$(BIN)/pytest -q -n 2 $(SIMULATED) --opencl=$(POCL)

# torchvision needs another torch, of several gigabytes.
test-vision: kernels .venv-vision/.cellpose
	.venv-vision/bin/pytest -q tests/vision

# Built wheels, clusters, other processors, other Pythons and another OpenCL runtime. It needs qemu-user.
test-platforms: .venv/.nnunet kernels .venv-opencl/.pocl
	tools/test-platforms $(ARGS)

# The Windows wheel, in Windows CPython under Wine. It needs wine and wine64.
test-windows: .venv/.test
	tools/test-windows $(ARGS)

# Every platform's wheel and the sdist, in dist/. One machine builds them all.
wheels: .venv/.build
	$(BIN)/python -m tools.wheels

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(MAKE) --no-print-directory -j3 $(TYPE_CHECKS)

$(TYPE_CHECKS): mypy-%: .venv/.test
	$(BIN)/mypy --platform $* --cache-dir .mypy_cache/$*

# The manual, as a site in site/.
docs: .venv/.docs
	NO_MKDOCS_2_WARNING=1 PATH="$(CURDIR)/$(BIN):$$PATH" mkdocs build --strict

# Compiles the CPU kernels again if their sources have changed.
kernels: .venv/.build
	$(BIN)/python hatch_build.py

bench: .venv/.bench .venv/.nnunet kernels .venv-opencl/.pocl
	$(BIN)/python -m benchmarks $(ARGS)

# What gpu-check needs besides NumPy, SciPy and torch, for a machine with no network, and the CPU kernels, which are its
# baseline. batchgeneratorsv2 imports pandas.
gpu-wheels: .venv/.build
	rm -rf wheels/$(GPU_PYTHON)
	$(PYTHON) -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" | \
		$(PYTHON) -m pip download --quiet --dest wheels/$(GPU_PYTHON) --only-binary=:all: --python-version $(GPU_PYTHON) \
		$(foreach glibc,2_17 2_24 2_27 2_28,--platform manylinux_$(glibc)_x86_64) --platform manylinux2014_x86_64 \
		--requirement /dev/stdin pandas psutil pytest pytest-timeout
	rm wheels/$(GPU_PYTHON)/numpy-*
	$(PYTHON) -m pip wheel --quiet --wheel-dir wheels/$(GPU_PYTHON) --no-deps batchgeneratorsv2==0.3.6
	AUGD_BUILD_TARGET=linux-x86_64 $(BIN)/python hatch_build.py
	cp -p $(NATIVE)/kernels-linux-x86_64.so wheels/

# It installs nothing, and takes the wheels that were gathered for this Python. ARGS=--rehearse uses an OpenCL CPU device.
gpu-check: WHEELS = wheels/$(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_python_version())")
gpu-check:
	rm -rf build/gpu-check
	@echo "Unpacking $(words $(wildcard $(WHEELS)/*.whl)) wheels from $(WHEELS)"
	@for wheel in $(wildcard $(WHEELS)/*.whl); do $(PYTHON) -m zipfile -e $$wheel build/gpu-check || exit; done
	$(if $(wildcard wheels/kernels-*.so),cp -p -u wheels/kernels-*.so $(NATIVE))
	PYTHONPATH=$(SOURCES):$(CURDIR)/build/gpu-check:$$PYTHONPATH $(PYTHON) -m benchmarks.gpu_check $(ARGS)

soak: .venv/.test kernels
	$(BIN)/python -m tools.soak $(ARGS)

fuzz: .venv/.fuzz
	$(BIN)/python -m tools.fuzz $(ARGS)

# Pins the newest releases that pyproject.toml allows.
pins:
	$(PYTHON) -m venv --clear .venv-pins
	.venv-pins/bin/python -m pip install --quiet "pip>=25.1"
	.venv-pins/bin/python -m pip install --quiet --group build --group bench --editable .
	.venv-pins/bin/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt
	rm -rf .venv-pins

clean:
	rm -rf .venv .venv-* build wheels out dist site .hypothesis .mypy_cache .pytest_cache .ruff_cache
	rm -f $(NATIVE)/kernels-*

# Each stamp stands for one of pyproject.toml's dependency groups.
define install
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "pip>=25.1"
	$(@D)/bin/python -m pip install --quiet $(PINS) --group build --group $(subst .,,$(@F))
	$(@D)/bin/python -m pip install --quiet $(PINS) --no-build-isolation --editable .
	touch $@ $(@D)/.build
endef

.venv/.%: PINS = --constraint constraints.txt
.venv/.%: pyproject.toml constraints.txt
	$(install)

.venv-vision/.%: pyproject.toml
	$(install)

# The libraries that the recipes are compared with.
.venv/.nnunet: .venv/.test
.venv-vision/.cellpose: .venv-vision/.vision
.venv/.nnunet .venv-vision/.cellpose:
	$(@D)/bin/python -m pip install --quiet --no-deps --group $(subst .,,$(@F))
	touch $@

# A real OpenCL runtime, on which the GPU profile is tested.
.venv-opencl/.pocl: | .venv/.test
	$(BIN)/python tools/conda.py $(@D) "pocl-cpu>=7.1"
	touch $@
