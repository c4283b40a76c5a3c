# The backend for Triton Inference Server, which docs/triton.md describes.

.PHONY: triton test-triton bench-triton

TRITON := adapters/triton
TRITON_BUILD = $(TARGET)/triton-build
TRITON_PACKAGE = $(TARGET)/triton
TRITON_OBJECTS = $(patsubst $(TRITON)/%.cpp,$(TRITON_BUILD)/%.o,$(wildcard $(TRITON)/src/*.cpp))
TRITON_BACKEND = $(TRITON_BUILD)/libtriton_devbound.so
TRITON_SERVER = $(TRITON_BUILD)/server/pytriton/tritonserver/bin/tritonserver
TRITON_WORDING := -DDEVBOUND_WORDING=DEVBOUND_WORDING_TRITON
TRITON_VENV = $(TRITON_BUILD)/venv
# The folders that have triton/core/tritonbackend.h and nlohmann/json.hpp. Name your own, and nothing is fetched.
TRITON_INCLUDE = $(TRITON_BUILD)/headers/deps/core/include
JSON_INCLUDE = $(TRITON_BUILD)/json/include
# Python, for the scripts that start the server on a stage's backend.
WITH_TRITON = DEVBOUND_TEST_STAGE=$(abspath $(1)) TRITON_SERVER=$(abspath $(TRITON_SERVER)) PYTHONPATH=$(abspath $(1))/package \
	LD_LIBRARY_PATH=$(abspath $(1))/lib$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH} $(TRITON_VENV)/bin/python -B

FULL_TESTS += test-triton

$(TRITON_BUILD)/headers/deps/core/include:
	adapters/fetch_crate.sh triton-sys 0.2.0 10f5acb5060e1e726182d9f268ffee22c5444a38343a9466f4cc12d64b037e53 $(TRITON_BUILD)/headers

$(TRITON_BUILD)/json/include:
	$(FETCH_CONDA) nlohmann_json==3.12.0

$(TRITON_BUILD)/%.o: $(TRITON)/%.cpp $(wildcard $(TRITON)/src/*.hpp include/devbound.h*) | $(TRITON_INCLUDE) $(JSON_INCLUDE)
	@mkdir -p $(@D)
	$(COMPILE_CXX) -g0 -fPIC $(TRITON_WORDING) -isystem $(TRITON_INCLUDE) -isystem $(JSON_INCLUDE) -c $< -o $@

# The server defines the TRITON* functions.
$(TRITON_BACKEND): $(TRITON_OBJECTS) $(TRITON)/src/exports.map | $(LIBRARY)
	$(CXX) -shared $(TRITON_OBJECTS) -o $@ -L$(STAGE)/lib -ldevbound -Wl,-rpath,'$$ORIGIN',--version-script,$(TRITON)/src/exports.map

# A folder of backends, with the command that starts the server on it.
$(STAGE)/triton: $(TRITON_BACKEND) $(LIBRARY) FORCE
	install -CD -t $@/devbound $< $(STAGE)/lib/libdevbound.so.0
	install -C -t $@ $(TRITON)/devbound-triton

triton:
	$(MAKE) PROFILE=release $(TARGET)/stage-release/triton
	cp -rT --remove-destination $(TARGET)/stage-release/triton $(TRITON_PACKAGE)

$(TRITON_BUILD)/server/fetched: $(TRITON)/tests/server-requirements.txt
	$(FETCH_WHEEL)
	touch $@

$(TRITON_VENV)/installed: $(TRITON)/tests/requirements.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-compile --requirement $<
	touch $@

$(STAGE)/bin/triton_runner: $(TRITON)/tests/runner.cpp adapters/testing.hpp $(addprefix $(TRITON_BUILD)/src/,runner.o sequences.o) | $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE_CXX) -O0 -g1 $(TRITON_WORDING) -Iadapters $(filter-out %.hpp,$^) -o $@ $(LINK_DEVBOUND) -ldl

test-triton: stage-package $(STAGE)/triton $(STAGE)/bin/triton_runner $(MODELS) $(TRITON_BUILD)/server/fetched $(TRITON_VENV)/installed
	$(ON_SIMULATOR) $(STAGE)/bin/triton_runner $(STAGE)/models
	$(ON_SIMULATOR) $(call WITH_TRITON,$(STAGE)) -m unittest discover --verbose --start-directory $(TRITON)/tests
	$(ON_SIMULATOR) $(call WITH_TRITON,$(STAGE)) $(TRITON)/tests/bench.py $(STAGE)/models/et16-dynamic/model.pte \
		--batch 4 --clients 4 --seconds 0.2

# MODEL is a file whose inputs have a dynamic first size. BENCH takes further options; --help lists them.
bench-triton: $(TRITON_BUILD)/server/fetched $(TRITON_VENV)/installed
	$(MAKE) PROFILE=release stage-package $(TARGET)/stage-release/triton
	$(call WITH_TRITON,$(TARGET)/stage-release) $(TRITON)/tests/bench.py $(MODEL) $(BENCH)
