# The tests of operators that devbound lacks, as far as they need PyTorch itself.

.PHONY: test-libtorch foreign-models

FOREIGN_MODELS := $(addprefix pt2default-,custom scaled statistics algebra pooling inverse)
TORCH_LIBRARIES = $$($(1) -c 'import torch; print(torch.__path__[0])')/lib

FULL_TESTS += test-libtorch

test-libtorch: stage $(HOSTS_VENV)/installed
	LD_LIBRARY_PATH=$(call TORCH_LIBRARIES,$(HOSTS_VENV)/bin/python) $(ON_SIMULATOR) \
		$(STAGE)/run libtorch::the_real_libtorch_serves_models_for_the_cpu > $(TARGET)/libtorch.log || ! cat $(TARGET)/libtorch.log
	grep ' 1 passed' $(TARGET)/libtorch.log

# This needs a GPU and PyTorch.
foreign-models:
	$(PYTHON) tests/models/export.py export $(FOREIGN_MODELS) --out $(TARGET)/stage-release/models
