# The Python package, which docs/python.md describes.

.PHONY: wheel test-python test-python-wheel test-python-git lint-python

WHEELS = $(TARGET)/wheels
WHEEL_TOOLS = $(TARGET)/wheel-tools
CHECK_INSTALL = PYTHON=$(PYTHON) adapters/python/tests/check_install.sh $(abspath $(STAGE))/models

FULL_TESTS += test-python

$(WHEEL_TOOLS)/installed: adapters/python/wheel-requirements.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-compile --requirement $<
	touch $@

# auditwheel tags it with the oldest manylinux that has every symbol it uses.
wheel: $(WHEEL_TOOLS)/installed
	rm -rf $(WHEELS)
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir $(WHEELS)/untagged .
	PATH=$(abspath $(WHEEL_TOOLS))/bin:$$PATH auditwheel repair --wheel-dir $(WHEELS) $(WHEELS)/untagged/*.whl
	rm -r $(WHEELS)/untagged

test-python: test-python-wheel test-python-git

test-python-wheel: wheel $(MODELS)
	$(CHECK_INSTALL) $(abspath $(WHEELS))/devbound-*.whl --suite

# It builds the last commit, unoptimised. Cargo would take that clone's output for this checkout's, so it has its own folder.
test-python-git: $(MODELS)
	CARGO_TARGET_DIR=$(abspath $(TARGET))/python-git CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0 \
		DEVBOUND_BUILD_PROFILE=dev $(CHECK_INSTALL) "git+file://$(CURDIR)@$$(git rev-parse HEAD)"

# Apart from the rest, since Triton's tests have files of the same names.
lint: lint-python
lint-python:
	mypy --cache-dir $(TARGET)/mypy-python adapters/python/tests
