# The ExecuTorch backend, which docs/executorch.md describes.

.PHONY: executorch test-executorch-python test-executorch-cmake

ADAPTER := adapters/executorch
# Under the stock backend's name, a preload takes that one's place. CMake links the same code under a name of its own,
# since ExecuTorch's package puts the stock backend's folder first on a program's search path.
ADAPTER_NAME := libexecutorch_backend_cuda.so
ADAPTER_NAMES := $(ADAPTER_NAME) libdevbound_executorch.so
ADAPTER_PACKAGE = $(TARGET)/executorch
ADAPTER_BUILD = $(TARGET)/executorch-build
ADAPTER_HEADERS := $(wildcard $(ADAPTER)/*/*.hpp $(ADAPTER)/include/devbound/*.hpp) include/devbound.h
ADAPTER_OBJECTS = $(patsubst $(ADAPTER)/%.cpp,$(ADAPTER_BUILD)/%.o,$(wildcard $(ADAPTER)/src/*.cpp))
ADAPTER_TESTS = $(STAGE)/bin/executorch

ET_WHEEL = $(ADAPTER_BUILD)/wheel
ET_ROOT = $(ET_WHEEL)/executorch
ET_VENV = $(ADAPTER_BUILD)/venv
# The definitions are those of the wheel's pkg-config file. They change the layout of its classes.
ET_FLAGS = -isystem $(ET_ROOT)/include -isystem $(ET_ROOT)/include/executorch/runtime/core/portable_type/c10 \
	-DC10_USING_CUSTOM_GENERATED_MACROS -DET_EVENT_TRACER_ENABLED -DET_USE_THREADPOOL
ET_LIBRARIES = $(addprefix $(STAGE)/lib/libexecutorch,.so _kernels_optimized.so _threadpool.so)

STAGED += $(addprefix $(ADAPTER_TESTS)/,run_module run_runtime.py check.py)
FULL_TESTS += test-executorch-python test-executorch-cmake

$(ET_WHEEL)/fetched: $(ADAPTER)/requirements.txt
	rm -rf $(@D)
	$(PYTHON) -m pip install --quiet --no-deps --no-compile --only-binary :all: --python-version 3.11 \
		--platform manylinux_2_28_x86_64 --target $(@D) --requirement $<
	touch $@

$(ADAPTER_BUILD)/%.o: $(ADAPTER)/%.cpp $(ADAPTER_HEADERS) $(ET_WHEEL)/fetched
	@mkdir -p $(@D)
	$(COMPILE_CXX) -g1 -fPIC -fvisibility=hidden $(ET_FLAGS) -I$(ADAPTER)/include -c $< -o $@

$(ET_LIBRARIES): $(ET_WHEEL)/fetched
	install -D $(ET_ROOT)/lib/$(@F) $@

# ExecuTorch keeps pointers into the library, hence nodelete.
$(addprefix $(STAGE)/lib/,$(ADAPTER_NAMES)): $(ADAPTER_OBJECTS) $(ADAPTER)/src/exports.map $(ET_LIBRARIES) | $(LIBRARY)
	$(CXX) -shared $(ADAPTER_OBJECTS) -o $@ -L$(@D) -ldevbound -lexecutorch -pthread \
		-Wl,-soname,$(@F),-rpath,'$$ORIGIN',-z,defs,-z,nodelete,--version-script,$(ADAPTER)/src/exports.map

# Bound lazily, so that it also starts with the stock backend preloaded, which has no DeviceScope.
$(ADAPTER_TESTS)/run_module: $(ADAPTER_BUILD)/tests/run_module.o $(STAGE)/lib/$(ADAPTER_NAME) $(ET_LIBRARIES)
	@mkdir -p $(@D)
	$(CXX) $< -o $@ -L$(STAGE)/lib -Wl,--no-as-needed,-z,lazy,-rpath,'$$ORIGIN/../../lib' \
		-lexecutorch_backend_cuda -lexecutorch -lexecutorch_kernels_optimized -ldevbound -ldl -pthread

$(ADAPTER_TESTS)/%.py: $(ADAPTER)/tests/%.py
	install -D -m644 $< $@

executorch: $(ADAPTER_OBJECTS)
	$(MAKE) PROFILE=release $(addprefix $(TARGET)/stage-release/lib/,$(ADAPTER_NAMES))
	install -CD -t $(ADAPTER_PACKAGE) $(addprefix $(TARGET)/stage-release/lib/,$(ADAPTER_NAMES) libdevbound.so.0 libexecutorch.so)
	cp -r $(ADAPTER)/include $(ADAPTER)/devbound-executorch-config.cmake $(ADAPTER_PACKAGE)

$(ET_VENV)/installed: $(ADAPTER)/tests/requirements.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-deps --no-compile --requirement $<
	touch $@

test-executorch-python: stage executorch $(ET_VENV)/installed
	$(ON_SIMULATOR) $(ET_VENV)/bin/python $(ADAPTER_TESTS)/check.py --adapter $(ADAPTER_PACKAGE)/$(ADAPTER_NAME)

test-executorch-cmake: stage executorch $(ET_VENV)/installed
	$(ET_VENV)/bin/cmake -S $(ADAPTER)/tests -B $(ADAPTER_BUILD)/cmake \
		-DCMAKE_PREFIX_PATH='$(abspath $(ET_ROOT));$(abspath $(ADAPTER_PACKAGE))'
	+$(ET_VENV)/bin/cmake --build $(ADAPTER_BUILD)/cmake
	$(ON_SIMULATOR) $(ADAPTER_BUILD)/cmake/run_module scope=1 model=$(STAGE)/models/et16-mlp | grep -x 'loaded devbound: 1'
