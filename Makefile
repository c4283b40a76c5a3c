# The README and CONTRIBUTING.md say what the main targets are for. The files in mk/ add the optional parts.

.DEFAULT_GOAL := build
.PHONY: build header demo stage test test-more test-full test-gpu gpu-tests lint FORCE

TARGET := $(or $(CARGO_TARGET_DIR),target)
# Of the libraries and the command. The Rust test programs are always dev builds, for their overflow checks.
PROFILE := dev
BUILT = $(TARGET)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
# All that the tests need, in one folder that also works on a machine with no checkout.
STAGE = $(TARGET)/stage-$(PROFILE)
ON_SIMULATOR = DEVBOUND_DRIVER=$(abspath $(STAGE))/lib/libdevbound_sim.so

PYTHON ?= python3
WARNINGS := -Wall -Wextra -pedantic -Werror
COMPILE_C = $(CC) -std=c99 -O2 -g $(WARNINGS) -Iinclude $(CFLAGS)
COMPILE_CXX = $(CXX) -std=c++17 -O2 -g $(WARNINGS) -Iinclude $(CXXFLAGS)
LINK_DEVBOUND = -L$(STAGE)/lib -ldevbound -Wl,-rpath,'$$ORIGIN/../lib'

LIBRARY = $(STAGE)/lib/libdevbound.so
MODELS = $(patsubst tests/models/%.tar.xz,$(STAGE)/models/%/cases.json,$(wildcard tests/models/*.tar.xz))
EXAMPLES = $(addprefix $(STAGE)/bin/,run_model run_model_dlopen launch_kernel)
# What `stage` builds, and what `test-more` runs.
STAGED = $(LIBRARY) $(MODELS) $(EXAMPLES) $(STAGE)/bin/teardown $(STAGE)/lib/plugin.so $(STAGE)/run
STAGED += $(STAGE)/wrappers $(STAGE)/bin/plugin_host $(STAGE)/lib/static_plugin.so
FULL_TESTS :=

# In order of name, so a part whose prerequisites use another's variables must sort after it.
include $(sort $(wildcard mk/*.mk))

build:
	cargo build --release --workspace

# Cargo knows what is stale, and `install -C` leaves an unchanged file's time alone.
$(LIBRARY): FORCE
	cargo build --profile $(PROFILE) --workspace
	install -CD $(BUILT)/libdevbound.so $(STAGE)/lib/libdevbound.so.0
	install -CD $(BUILT)/libdevbound_sim.so $(STAGE)/lib/libdevbound_sim.so
	ln -sf libdevbound.so.0 $@

$(STAGE)/models/%/cases.json: tests/models/%.tar.xz
	@mkdir -p $(STAGE)/models
	@tar -xmf $< -C $(STAGE)/models

$(STAGE)/wrappers: tests/zoo/wrappers.tar.xz
	@mkdir -p $(STAGE)
	@tar -xmf $< -C $(STAGE) && touch $@

HARNESS := c_examples/harness.c c_examples/harness.h include/devbound.h

$(STAGE)/bin/run_model: c_examples/run_model.c $(HARNESS) | $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE_C) $(filter %.c,$^) -o $@ $(LINK_DEVBOUND) -ldl -lm

$(STAGE)/bin/run_model_dlopen: c_examples/run_model_dlopen.c $(HARNESS)
	@mkdir -p $(@D)
	$(COMPILE_C) $(filter %.c,$^) -o $@ -ldl -lm

$(STAGE)/bin/%: c_examples/%.c include/devbound.h | $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE_C) $< -o $@ $(LINK_DEVBOUND)

$(STAGE)/bin/teardown: tests/c/teardown.cpp include/devbound.h
	@mkdir -p $(@D)
	$(COMPILE_CXX) $< -o $@ -ldl -pthread

$(STAGE)/lib/plugin.so: tests/c/plugin.c include/devbound.h | $(LIBRARY)
	$(COMPILE_C) -shared -fPIC $< -o $@ $(LINK_DEVBOUND)

$(STAGE)/bin/plugin_host: tests/c/plugin_host.c
	@mkdir -p $(@D)
	$(COMPILE_C) $< -o $@ -ldl

$(STAGE)/lib/static_plugin.so: tests/c/static_plugin.cpp include/devbound.h | $(LIBRARY)
	$(COMPILE_CXX) -g0 -shared -fPIC -static-libstdc++ $< -o $@ $(LINK_DEVBOUND)

$(STAGE)/run: tests/run.sh FORCE | $(LIBRARY)
	rm -rf $(STAGE)/tests && mkdir -p $(STAGE)/tests
	cargo test --workspace --no-run --message-format=json-render-diagnostics > $(STAGE)/built.json
	sed -n 's/.*"test":true},.*"executable":"\([^"]*\)".*/\1/p' $(STAGE)/built.json | xargs cp -t $(STAGE)/tests
	rm $(STAGE)/built.json
	strip --strip-debug $(STAGE)/tests/*
	install $< $@

stage: $(STAGED)

test: stage
	$(ON_SIMULATOR) $(STAGE)/run $(TESTS)

# One at a time, since several of them build the release libraries.
test-more:
	for part in $(FULL_TESTS); do $(MAKE) $$part || exit; done

test-full: test
	$(MAKE) test-more

test-gpu:
	$(MAKE) stage PROFILE=release
	$(TARGET)/stage-release/run $(TESTS)

# Unpack it on a machine with a GPU, and start its `run`.
gpu-tests:
	$(MAKE) stage stage-package PROFILE=release
	tar -C $(TARGET) --transform s/^stage-release/devbound-tests/ -cJf $(TARGET)/devbound-tests.tar.xz stage-release

demo:
	@$(MAKE) -s PROFILE=release $(addprefix $(TARGET)/stage-release/,bin/run_model bin/launch_kernel models/et16-mlp/cases.json)
	@c_examples/demo.sh $(TARGET)/stage-release

header:
	folder=$$(cargo check --message-format=json-render-diagnostics | sed -n '/"package_id":"path/s/.*"out_dir":"\([^"]*\)".*/\1/p'); \
	cp $$folder/devbound.h include/devbound.h

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	ruff check .
	ruff format --check .
	mypy
	$(PYTHON) tools/generate_ptx.py --check
	$(PYTHON) -m doctest tools/check_imports.py
	$(PYTHON) tools/check_imports.py
