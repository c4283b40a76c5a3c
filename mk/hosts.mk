# The checks beside other software that docs/hosts.md describes.

.PHONY: test-hosts stage-package bench-python

HOSTS_VENV = $(TARGET)/hosts-venv
HOSTS_STAGED = $(patsubst tests/%,$(STAGE)/%,$(wildcard tests/hosts/*.py)) \
	$(STAGE)/hosts/foreign.py $(STAGE)/hosts/cases.py \
	$(STAGE)/bin/soak $(STAGE)/lib/libnvtx_printer.so \
	$(STAGE)/lib/libsimulated_runtime.so $(STAGE)/lib/libcall_cost.so

STAGED += $(HOSTS_STAGED)
FULL_TESTS += test-hosts

$(STAGE)/hosts/%.py: tests/hosts/%.py
	install -D -m644 $< $@

# The definitions of the fixtures' custom operators.
$(STAGE)/hosts/%.py: tests/models/%.py
	install -D -m644 $< $@

$(STAGE)/bin/soak: tests/hosts/soak.cpp include/devbound.h | $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE_CXX) $< -o $@ $(LINK_DEVBOUND) -pthread

$(STAGE)/lib/libnvtx_printer.so: tests/hosts/nvtx_printer.c | $(LIBRARY)
	$(COMPILE_C) -shared -fPIC $< -o $@

# PyTorch also opens the driver by this name, and then finds the simulator's functions through it.
$(STAGE)/lib/libsimulated_runtime.so: tests/hosts/simulated_runtime.c | $(LIBRARY)
	$(COMPILE_C) -Wno-unused-parameter -shared -fPIC $< -o $@ -L$(@D) -ldevbound_sim -Wl,-rpath,'$$ORIGIN',-soname,libcuda.so.1

$(STAGE)/lib/libcall_cost.so: tests/hosts/call_cost.c include/devbound.h | $(LIBRARY)
	$(COMPILE_C) -shared -fPIC $< -o $@ $(LINK_DEVBOUND)

$(HOSTS_VENV)/installed: tests/hosts/requirements.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-deps --no-compile --no-cache-dir --requirement $<
	touch $@

# The Python package, with its examples beside it.
stage-package: $(LIBRARY)
	rm -rf $(STAGE)/package
	DEVBOUND_BUILD_PROFILE=$(PROFILE) $(PYTHON) -m pip install --quiet --no-deps --target $(STAGE)/package .
	install -m644 -t $(STAGE)/package adapters/python/examples/*.py

test-hosts: stage-package $(MODELS) $(EXAMPLES) $(HOSTS_STAGED) $(STAGE)/lib/model_foreign.so $(HOSTS_VENV)/installed
	$(ON_SIMULATOR) DEVBOUND_SIM_DEVICES=4 $(HOSTS_VENV)/bin/python $(STAGE)/hosts/check.py \
		--soak-seconds 1 --limit 300 nvtx-printer cholespy joblib torchrun soak package-torch

# It needs a GPU and PyTorch. FILES names other models than the three small ones.
bench-python: release-stage
	PYTHONPATH=$(RELEASE_STAGE)/package$${PYTHONPATH:+:$$PYTHONPATH} \
		$(PYTHON) $(RELEASE_STAGE)/hosts/call_cost.py $(FILES)
