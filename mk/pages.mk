# Compiles the code in the documentation, and runs that of the Rust interface.

.PHONY: test-docs

FULL_TESTS += test-docs

test-docs: $(LIBRARY) $(ET_WHEEL)/fetched $(MODELS)
	$(PYTHON) tests/docs.py $(wildcard README.md docs/*.md) \
		--c '$(COMPILE_C) -Isim/include' \
		--cpp '$(COMPILE_CXX) -Isim/include -I$(ADAPTER)/include $(ET_FLAGS)' \
		--rust 'rustc --edition 2024 --extern devbound=$(BUILT)/libdevbound.rlib --extern testkit=$(BUILT)/libtestkit.rlib -L $(BUILT)/deps'
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps
	$(ON_SIMULATOR) DEVBOUND_EXAMPLE_MODEL=$(abspath $(STAGE))/models/et16-mlp/model.pte cargo test --workspace --doc
	$(ON_SIMULATOR) cargo run --example run_model $(STAGE)/models/et16-mlp/model.pte 0
