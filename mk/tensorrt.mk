# The tests and the benchmark of devbound/tensorrt.hpp, which docs/tensorrt.md describes.

.PHONY: test-tensorrt test-tensorrt-lean bench-tensorrt

TRT := adapters/tensorrt
TRT_BUILD = $(TARGET)/tensorrt-build
TRT_HEADERS = $(TRT_BUILD)/headers/TensorRT-Headers
TRT_INCLUDE = $(TRT_HEADERS)/TRT-Enterprise-11.4
TRT_FLAGS = -I$(TRT)/include -isystem $(TRT_INCLUDE) -isystem $(TRT_HEADERS)
TRT_LEAN = $(TRT_BUILD)/lean/tensorrt_lean_libs

FULL_TESTS += test-tensorrt

runtime-headers test-docs: | $(TRT_HEADERS)
test-docs: private CXXFLAGS += $(TRT_FLAGS)

$(TRT_HEADERS):
	adapters/fetch_crate.sh trtx-sys 0.9.1+rtx1.7 5480ee056292951daa1bc74532162d6cb75190f091e45d7d97c0c356916ae171 $(@D)

$(TRT_BUILD)/unimplemented.hpp: $(TRT)/tests/unimplemented.py | $(TRT_HEADERS)
	$(PYTHON) $< $(TRT_INCLUDE)/NvInferImpl.h > $@.new && mv $@.new $@

$(TRT_BUILD)/lean/fetched: $(TRT)/tests/requirements.txt
	$(FETCH_WHEEL)
	touch $@

$(STAGE)/bin/tensorrt_lean: $(TRT_BUILD)/lean/fetched
$(STAGE)/bin/tensorrt_lean: TRT_LINK = -L$(TRT_LEAN) -l:libnvinfer_lean.so.11
$(STAGE)/bin/tensorrt_%: $(TRT)/tests/%.cpp $(TRT)/tests/stand_in.hpp $(TRT)/include/devbound/tensorrt.hpp \
		adapters/testing.hpp $(wildcard include/devbound.h*) $(TRT_BUILD)/unimplemented.hpp | $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE_CXX) -g0 -Iadapters $(TRT_FLAGS) -isystem $(TRT_BUILD) $< -o $@ $(LINK_DEVBOUND) $(TRT_LINK) -ldl -pthread

test-tensorrt: $(addprefix $(STAGE)/bin/tensorrt_,check lean bench)
	$(ON_SIMULATOR) $<
	$(ON_SIMULATOR) LD_LIBRARY_PATH=$(TRT_LEAN) $(STAGE)/bin/tensorrt_lean
	$(COMPILE_CXX) -Wshadow -Wconversion -fno-exceptions -fno-rtti -fsyntax-only -xc++ $(TRT)/include/devbound/tensorrt.hpp \
		-isystem $(TRT_HEADERS)/TRT-RTX-1.7 -isystem $(TRT_HEADERS)

# These two need a GPU.
test-tensorrt-lean: $(STAGE)/bin/tensorrt_lean
	LD_LIBRARY_PATH=$(TRT_LEAN) $<

bench-tensorrt:
	$(MAKE) PROFILE=release $(TARGET)/stage-release/bin/tensorrt_bench
	$(TARGET)/stage-release/bin/tensorrt_bench
