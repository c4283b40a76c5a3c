# The benchmarks of docs/performance.md, and the large models that they and some GPU tests use.

.PHONY: bench bench-against large-models

BENCH_HEADERS := $(wildcard benches/*.hpp include/devbound.h*)
LARGE_MODELS := et16-resnet18 et16-minilm et16-decoder pt2default-resnet18

STAGED += $(addprefix $(STAGE)/bin/bench_,models primitives scaling traffic executorch)
STAGED += $(addprefix $(STAGE)/,$(wildcard benches/*.py) benches/pytorch.cpp benches/worker.hpp)

$(STAGE)/bin/bench_%: benches/%.cpp $(BENCH_HEADERS) | $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE_CXX) $< -o $@ $(LINK_DEVBOUND) -ldl -pthread

# Preloading the stock backend puts it in the place of ours.
$(STAGE)/bin/bench_executorch: benches/executorch.cpp $(BENCH_HEADERS) | $(STAGE)/lib/libexecutorch_backend_cuda.so
	@mkdir -p $(@D)
	$(COMPILE_CXX) -g0 $(ET_FLAGS) $< -o $@ -Wl,--no-as-needed $(LINK_DEVBOUND) \
		-lexecutorch_backend_cuda -lexecutorch -lexecutorch_kernels_optimized -ldl -pthread

$(STAGE)/benches/%: benches/%
	install -D -m644 $< $@

# This needs a GPU and the exporters that tests/models/README.md lists.
large-models:
	$(PYTHON) tests/models/export.py export $(LARGE_MODELS) --out $(TARGET)/stage-release/models

bench:
	$(MAKE) stage PROFILE=release
	$(PYTHON) $(TARGET)/stage-release/benches/run.py --json $(TARGET)/figures.json $(GROUPS)

# BEFORE names the release stage of another commit.
bench-against:
	$(MAKE) stage PROFILE=release
	$(PYTHON) $(TARGET)/stage-release/benches/against.py $(BEFORE) $(GROUPS)
