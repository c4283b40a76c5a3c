# The comparisons with PyTorch on a real GPU. They need the exporters that tests/models/README.md lists.

.PHONY: zoo zoo-traffic test-operators test-proofs release-stage

# A machine with no Rust can name the unpacked archive of `make gpu-tests` here.
PREBUILT :=
RELEASE_STAGE = $(abspath $(or $(PREBUILT),$(TARGET)/stage-release))
PIP_LIBRARIES = $(shell $(PYTHON) -c 'import glob, nvidia; print(*(it for at in nvidia.__path__ for it in glob.glob(at + "/*/lib")), sep=":")')
WITH_PYTORCH = PYTHONPATH=$(RELEASE_STAGE)/package:tests/models$${PYTHONPATH:+:$$PYTHONPATH} \
	LD_LIBRARY_PATH=$(RELEASE_STAGE)/lib:$(PIP_LIBRARIES)$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH} $(PYTHON)

release-stage:
	$(if $(PREBUILT),,$(MAKE) stage stage-package PROFILE=release)

zoo: release-stage
	$(WITH_PYTORCH) tests/zoo/zoo.py --stage $(RELEASE_STAGE) --out $(TARGET)/zoo $(ZOO)

# Requests whose shapes keep changing. TRAFFIC takes names and options, as in TRAFFIC='bert_f16 --requests 500'.
zoo-traffic: release-stage
	DEVBOUND_TEST_STAGE=$(RELEASE_STAGE) PYTHONPATH=adapters/triton/tests; export DEVBOUND_TEST_STAGE PYTHONPATH; \
	$(WITH_PYTORCH) tests/zoo/traffic.py --stage $(RELEASE_STAGE) --out $(TARGET)/zoo $(TRAFFIC)

test-operators: release-stage
	$(WITH_PYTORCH) tests/operators/compare.py $(RELEASE_STAGE)/lib/model_bridge_libraries.so $(OPERATORS)

# Also without a GPU, where DEVBOUND_DRIVER names the simulator. PROOFS takes options for each of the PROOF_STEPS.
PROOF_STEPS := export run
test-proofs: release-stage
	for step in $(PROOF_STEPS); do $(WITH_PYTORCH) tests/proofs/proofs.py $$step $(TARGET)/proofs $(PROOFS) || exit; done
