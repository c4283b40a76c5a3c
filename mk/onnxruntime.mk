# The tests and the benchmark of devbound/onnxruntime.hpp, which docs/onnxruntime.md describes.

.PHONY: test-onnxruntime bench-onnxruntime

ORT := adapters/onnxruntime
ORT_BUILD = $(TARGET)/onnxruntime-build
ORT_HEADERS = $(ORT_BUILD)/headers/include
ORT_INCLUDE = $(ORT_HEADERS)/onnxruntime/core/session
ORT_FLAGS = -I$(ORT)/include -isystem $(ORT_INCLUDE)
ORT_CPU = $(ORT_BUILD)/cpu/onnxruntime/capi
ORT_GPU = $(ORT_BUILD)/gpu/onnxruntime/capi

FULL_TESTS += test-onnxruntime

test-onnxruntime bench-onnxruntime: export ORT_DISABLE_TELEMETRY := 1

runtime-headers test-docs: | $(ORT_HEADERS)
test-docs: private CXXFLAGS += $(ORT_FLAGS)

# The wheels have no headers.
$(ORT_HEADERS):
	$(FETCH_CONDA) onnxruntime-cpp=1.24.2=hc421db2_0_cpu

$(ORT_BUILD)/cpu/fetched: $(ORT)/tests/requirements.txt
$(ORT_BUILD)/gpu/fetched: $(ORT)/tests/gpu-requirements.txt
$(ORT_BUILD)/cpu/fetched $(ORT_BUILD)/gpu/fetched:
	$(FETCH_WHEEL)
	cd $(@D)/onnxruntime/capi && ln -s libonnxruntime.so.1.* libonnxruntime.so.1
	touch $@

$(STAGE)/bin/onnxruntime_%: $(ORT)/tests/%.cpp $(ORT)/tests/convnet.hpp $(ORT)/include/devbound/onnxruntime.hpp \
		adapters/testing.hpp $(wildcard include/devbound.h*) $(ORT_BUILD)/cpu/fetched | $(LIBRARY) $(ORT_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE_CXX) -g0 -Iadapters $(ORT_FLAGS) $< -o $@ $(LINK_DEVBOUND) -L$(ORT_CPU) -l:libonnxruntime.so.1 -ldl -pthread

test-onnxruntime: $(addprefix $(STAGE)/,bin/onnxruntime_check bin/onnxruntime_bench models/pt2-dynamic/cases.json)
	$(ON_SIMULATOR) LD_LIBRARY_PATH=$(ORT_CPU) $< $(STAGE)/models/pt2-dynamic/model.pt2
	$(ON_SIMULATOR) LD_LIBRARY_PATH=$(ORT_CPU) $(STAGE)/bin/onnxruntime_bench $(STAGE)/models/pt2-dynamic/model.pt2 cpu

# This needs an H100 or H200, and CUDA 13's libraries and cuDNN 9 on the loader's path.
bench-onnxruntime: $(ORT_BUILD)/gpu/fetched
	$(MAKE) PROFILE=release $(addprefix $(TARGET)/stage-release/,bin/onnxruntime_bench models/pt2-encoder/cases.json)
	LD_LIBRARY_PATH=$(ORT_GPU)$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH} \
		$(TARGET)/stage-release/bin/onnxruntime_bench $(TARGET)/stage-release/models/pt2-encoder/model.pt2
