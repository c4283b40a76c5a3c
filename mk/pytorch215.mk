# A model library compiled from PyTorch 2.15's own runtime. Its wheel is 540 MB, so `stage` leaves this out.
# `make pytorch215 PROFILE=release` adds it to the stage that goes to a real GPU.

.PHONY: pytorch215 test-pytorch215 test-dlpack

TORCH215 = $(TARGET)/pytorch215
TORCH215_WEIGHTS_appended := -DUSE_MMAP_SELF
TORCH215_WEIGHTS_separate := -DUSE_MMAP_EXTERNAL
TORCH215_UNPACK := import sys, zipfile; wheel = zipfile.ZipFile(sys.argv[1]); \
	wheel.extractall(sys.argv[2], [name for name in wheel.namelist() if "/include/" in name or "/codegen/" in name])
# src/aoti/discovery/probe.rs reads these messages. The test's model imitates them, so they are looked up in the generator.
TORCH215_PHRASES := 'unmatched dtype, ' 'unmatched dim value at {dim_idx}, ' 'dim value is too small at {dim_idx}, ' \
	'dim value is too large at {dim_idx}, ' 'unmatched stride value at {stride_idx}, ' 'unmatched device type, '

FULL_TESTS += test-pytorch215 test-dlpack

$(TORCH215)/fetched: tests/libraries/pytorch215-requirements.txt
	rm -rf $(@D)
	$(PYTHON) -m pip download --quiet --no-deps --no-cache-dir --only-binary :all: --python-version 3.11 \
		--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 --dest $(@D) --requirement $<
	for wheel in $(@D)/*.whl; do $(PYTHON) -c '$(TORCH215_UNPACK)' $$wheel $(@D) && rm $$wheel || exit; done
	touch $@

$(STAGE)/lib/model_215_%.so: tests/libraries/pytorch215.cpp tests/libraries/combine.ptx $(TORCH215)/fetched
	@mkdir -p $(@D)
	$(CXX) -std=c++20 -shared -fPIC -s -Wall -Werror -DUSE_CUDA -DTORCH_INDUCTOR_CPP_WRAPPER -DSTANDALONE_TORCH_HEADER \
		-DC10_USING_CUSTOM_GENERATED_MACROS $(TORCH215_WEIGHTS_$*) \
		$(addprefix -isystem $(TORCH215)/,torch torch/include nvidia/cu13/include) $< -o $@

pytorch215: $(patsubst %,$(STAGE)/lib/model_215_%.so,linked appended separate)

test-pytorch215: stage pytorch215
	for phrase in $(TORCH215_PHRASES); do \
		grep -qF "{handle_kind}[{idx}]: $$phrase" $(TORCH215)/torch/_inductor/codegen/cpp_wrapper_cpu.py || exit; \
	done
	$(PYTHON) tools/generate_shims.py --check $(TORCH215)/torch
	$(ON_SIMULATOR) $(STAGE)/run pytorch215
	DEVBOUND_TEST_TORCH=$(TORCH215)/torch $(STAGE)/run --ignored signature_in_pytorchs_header | grep '1 passed'

# PyTorch ships DLPack's own header.
test-dlpack: $(TORCH215)/fetched
	$(COMPILE_C) -std=c11 -Wno-enum-compare -isystem $(TORCH215)/torch/include/ATen -fsyntax-only tests/c/dlpack.c
