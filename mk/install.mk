# Installing and packing, which docs/install.md describes.

.PHONY: install install-triton dist test-install

PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
INSTALL_FROM = $(TARGET)/release
INSTALL_TO = $(DESTDIR)$(PREFIX)
# What Rust's standard library needs, and the flag that build.rs gives the shared library.
STATIC_FLAGS := -lgcc_s -lutil -lrt -lpthread -lm -ldl -Wl,-z,nodelete,--push-state,--no-as-needed,-l:libstdc++.so.6,--pop-state
CONFIGURED := pkgconfig/devbound.pc cmake/devbound/devbound-config.cmake cmake/devbound/devbound-config-version.cmake
DIST := devbound-$(VERSION)-x86_64-linux
DIST_ADAPTER = $(TARGET)/$(DIST)/lib/devbound-executorch
CAN_BUILD_TRITON = $(wildcard $(JSON_INCLUDE))$(shell command -v $(MICROMAMBA))

FULL_TESTS += test-install

install: build
	install -D -t "$(INSTALL_TO)/bin" $(INSTALL_FROM)/devbound
	install -D -t "$(INSTALL_TO)/lib" $(INSTALL_FROM)/libdevbound_sim.so
	install $(INSTALL_FROM)/libdevbound.so "$(INSTALL_TO)/lib/libdevbound.so.$(VERSION)"
	ln -sf libdevbound.so.$(VERSION) "$(INSTALL_TO)/lib/libdevbound.so.0"
	ln -sf libdevbound.so.0 "$(INSTALL_TO)/lib/libdevbound.so"
	packaging/seal_archive.sh $(INSTALL_FROM)/libdevbound.a "$(INSTALL_TO)/lib/libdevbound.a"
	install -D -m644 -t "$(INSTALL_TO)/include" include/devbound.h include/devbound.hpp sim/include/devbound_sim.h
	install -D -m644 -t "$(INSTALL_TO)/include/devbound" $(TRT)/include/devbound/* $(ORT)/include/devbound/*
	install -D -m644 -t "$(INSTALL_TO)/share/doc/devbound" LICENSE-APACHE LICENSE-MIT
	for file in $(CONFIGURED); do \
		install -D -m644 packaging/$${file##*/}.in "$(INSTALL_TO)/lib/$$file" && \
		sed -i 's/@VERSION@/$(VERSION)/; s/@STATIC_FLAGS@/$(STATIC_FLAGS)/' "$(INSTALL_TO)/lib/$$file" || exit; \
	done

# Apart from `install`, since it fetches headers.
install-triton: install triton
	install -D -t "$(INSTALL_TO)/bin" $(TRITON_PACKAGE)/devbound-triton
	install -D -t "$(INSTALL_TO)/lib/devbound-triton/devbound" $(TRITON_BACKEND)
	ln -sf ../../libdevbound.so.0 "$(INSTALL_TO)/lib/devbound-triton/devbound/libdevbound.so.0"

# The ExecuTorch adapter has a folder of its own, so that its libexecutorch.so is on nobody's search path.
dist: build executorch
	rm -rf $(TARGET)/$(DIST)
	$(if $(CAN_BUILD_TRITON),,@echo "the Triton backend is left out: it needs micromamba, or JSON_INCLUDE" >&2)
	$(MAKE) -o build $(if $(CAN_BUILD_TRITON),install-triton,install) DESTDIR= PREFIX=$(TARGET)/$(DIST)
	cp -r $(ADAPTER_PACKAGE) $(DIST_ADAPTER)
	ln -sf ../libdevbound.so.0 $(DIST_ADAPTER)/libdevbound.so.0
	cp -r $(ET_WHEEL)/executorch-*.dist-info/licenses $(DIST_ADAPTER)/executorch-licenses
	cp -r $(wildcard *.md) docs $(TARGET)/$(DIST)/share/doc/devbound
	tar -C $(TARGET) --owner=0 --group=0 -czf $(TARGET)/$(DIST).tar.gz $(DIST)

test-install: dist runtime-headers $(STAGE)/models/et16-mlp/cases.json
	rm -rf $(TARGET)/destdir
	$(MAKE) -o build install DESTDIR=$(TARGET)/destdir PREFIX=/opt/devbound
	RUNTIME_HEADERS='$(subst $() ,;,$(abspath $(TRT_INCLUDE) $(TRT_HEADERS) $(ORT_INCLUDE)))' \
		tests/install/check.sh $(abspath $(TARGET)/destdir/opt/devbound $(TARGET)/$(DIST).tar.gz $(STAGE)/models/et16-mlp $(TARGET)/fetched)
