# The tests of devbound.export, its recipes and the tutorial.

.PHONY: test-export

EXPORT_PACKAGES = $(TARGET)/export-packages

FULL_TESTS += test-export

# They lie over the environment of the hosts' checks, which has PyTorch. torchvision would fetch another.
$(EXPORT_PACKAGES)/installed: tests/export/requirements.txt $(HOSTS_VENV)/installed
	rm -rf $(@D)
	$(HOSTS_VENV)/bin/pip install --quiet --no-compile --no-cache-dir --target $(@D) --requirement $<
	$(HOSTS_VENV)/bin/pip install --quiet --no-compile --no-deps --target $(@D) torchvision==0.26.0
	touch $@

# EXPORT takes pytest's options. --all adds the slow tests.
test-export: stage-package $(MODELS) $(STAGE)/lib/libsimulated_runtime.so $(EXPORT_PACKAGES)/installed
	$(ON_SIMULATOR) DEVBOUND_SIM_DEVICES=2 DEVBOUND_TEST_MODELS=$(abspath $(STAGE))/models \
		LD_PRELOAD=$(abspath $(STAGE))/lib/libsimulated_runtime.so TORCHINDUCTOR_CACHE_DIR=$(abspath $(TARGET))/inductor \
		PATH=$(abspath $(STAGE))/package/bin:$$PATH PYTHONPATH=$(abspath $(STAGE))/package:$(abspath $(EXPORT_PACKAGES)):tests/models \
		$(HOSTS_VENV)/bin/python -m pytest --quiet -ra -p no:cacheprovider -p no:logging --disable-warnings tests/export $(EXPORT)
