# The C and C++ tests under AddressSanitizer, on the simulator. The Rust code is not instrumented, but its allocations
# and its calls of memcpy and the like are watched, so its leaks and double frees are found too.

.PHONY: test-asan run-sanitized

FULL_TESTS += test-asan

# Not CFLAGS, which cargo's build scripts would see.
COMPILE_C += $(SANITIZE)
COMPILE_CXX += $(SANITIZE)

SANITIZED = ASAN_OPTIONS=detect_leaks=1 $(ON_SIMULATOR) $(STAGE)/bin
SANITIZED_MODELS = $(addprefix $(STAGE)/models/,et16-mlp et16-convnet pt2-encoder)
SANITIZED_MLP = $(firstword $(SANITIZED_MODELS))

test-asan: $(LIBRARY)
	$(MAKE) run-sanitized STAGE=$(TARGET)/stage-asan SANITIZE='-fsanitize=address -fno-omit-frame-pointer'

run-sanitized: $(LIBRARY) $(EXAMPLES) $(addprefix $(STAGE)/bin/,teardown soak abi_0.1 wrapper) $(SANITIZED_MODELS:=/cases.json) \
		$(STAGE)/models/et16-methods/cases.json
	for model in $(SANITIZED_MODELS); do $(SANITIZED)/run_model $$model || exit; done
	HARNESS_CURRENT=other $(SANITIZED)/run_model_dlopen $(LIBRARY) $(SANITIZED_MLP)
	$(SANITIZED)/launch_kernel
	for scenario in idle exit destructor reopen; do \
		$(SANITIZED)/teardown $$scenario $(LIBRARY) $(SANITIZED_MLP)/model.pte || exit; \
	done
	$(SANITIZED)/soak 1 $(SANITIZED_MLP)
	$(SANITIZED)/abi_0.1 $(SANITIZED_MLP)
	$(SANITIZED)/wrapper model $(SANITIZED_MLP)
	$(SANITIZED)/wrapper kernel testkit/src/kernels.ptx
	$(SANITIZED)/wrapper serving $(STAGE)/models/et16-methods
	$(SANITIZED)/wrapper device
	$(SANITIZED)/wrapper moves
	$(SANITIZED)/wrapper failure
