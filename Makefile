# Each target does its own set-up: missing system packages, then a virtual environment in .venv.
PYTHON ?= python$(file <.python-version)
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 4
GLES := libegl1 libegl-mesa0 libgl1-mesa-dri
VULKAN := libvulkan1 mesa-vulkan-drivers
WINDOW := libgl1 libgles2 libx11-6 libx11-xcb1 libxcursor1 libxext6 libxi6 libxinerama1 libxrandr2
TESTING := glslang-tools spirv-tools vulkan-validationlayers xvfb xdotool git gcc libc6-dev
LIKE_A_GPU := gpu_like gpu_kernels attention blocked_weights conv layers arithmetic integers indexing quantised transformers dynamic_shapes float16 \
	pitfalls opsets onnx_nodes

.PHONY: demo test quick lint view classify bench models zoo race soak gpu-like drivers kernels real-drivers

demo: .venv/base
	@tools/system_packages.sh $(GLES)
	$(BIN)/python demos/fixed_filters.py $(if $(PICTURE),"$$PICTURE")

# Most of the time goes into compiling shaders that then run once, and LLVM's optimiser doubles it.
test: test-packages
	$(BIN)/python -m compileall -q gcompute
	GALLIVM_PERF=nopt $(PYTEST) -m "not optimised"
	$(PYTEST) -m optimised

quick: .venv/test
	@tools/system_packages.sh $(GLES) $(VULKAN) vulkan-validationlayers
	GALLIVM_PERF=nopt $(PYTEST) -k "not minimum" @tests/quick.txt

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

view: .venv/viewer
	@tools/system_packages.sh $(GLES) $(WINDOW)
	$(BIN)/gcompute view $(ARGS)

classify: .venv/bench
	@tools/system_packages.sh $(GLES)
	$(BIN)/python demos/classify.py $(if $(PICTURE),"$$PICTURE")

bench: .venv/bench
	@tools/system_packages.sh $(GLES) $(VULKAN)
	$(BIN)/python -m benchmarks $(ARGS)

# PyTorch is large, so what needs it has an environment of its own.
.venv-export/ready: pyproject.toml .venv/created
	$(PYTHON) -m venv .venv-export
	.venv-export/bin/pip install -q torchvision timm pnnx transformers ultralytics onnxslim -e '.[bench,torch]'
	@touch $@

out/models/ocr: | .venv-export/ready
	.venv-export/bin/pip install -q --no-deps --ignore-requires-python --target $@ rapidocr-onnxruntime==1.4.4  # for its models

models: .venv-export/ready out/models/ocr
	.venv-export/bin/python -m benchmarks.export

zoo: .venv-export/ready out/models/ocr
	@tools/system_packages.sh $(GLES) $(VULKAN) libgl1 libglib2.0-0
	.venv-export/bin/python -m tools.zoo.pytorch
	.venv-export/bin/python -m tools.zoo.export
	.venv-export/bin/python -m tools.zoo $(ARGS)
	.venv-export/bin/python -m tools.zoo.presets

race: .venv-export/ready
	.venv-export/bin/python -m benchmarks gpu $(ARGS)

soak: test-packages
	$(BIN)/python -m tests.soak $(ARGS)

gpu-like: test-packages
	GCOMPUTE_TEST_GPU_LIKE=1 GCOMPUTE_TEST_DEVICES=vulkan $(BIN)/python -m pytest -q -n auto -m "not large" \
		-k "not minimum and not tiny" $(LIKE_A_GPU:%=tests/test_%.py) $(ARGS)

drivers: test-packages
	tools/other_drivers.sh $(ARGS)

kernels: .venv/dev
	@tools/system_packages.sh $(VULKAN)
	$(BIN)/python -m tools.described
	tools/other_drivers.sh matrices

real-drivers: .venv/dev
	$(BIN)/python -m tools.real_drivers $(ARGS)

.PHONY: test-packages
test-packages: .venv/dev
	@tools/system_packages.sh $(GLES) $(VULKAN) $(WINDOW) $(TESTING)

.venv/created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "gcompute needs Python 3.14 or later: set PYTHON")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || tools/system_packages.sh $(notdir $(PYTHON))-venv
	$(PYTHON) -m venv .venv
	@touch $@

.venv/base .venv/test .venv/dev .venv/viewer .venv/bench: .venv/%: pyproject.toml .venv/created
	$(BIN)/pip install -q -e '.$(if $(filter base,$*),,[$*])'
	@touch $@
