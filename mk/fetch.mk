# How the adapters get other runtimes' headers and libraries. Each fills the folder of its rule's target.

# The parts add to it.
.PHONY: runtime-headers

MICROMAMBA ?= micromamba
FETCH_CONDA = rm -rf $(@D) && $(MICROMAMBA) create --quiet --yes --no-deps --override-channels --channel conda-forge \
	--prefix $(abspath $(@D))
FETCH_WHEEL = rm -rf $(@D) && $(PYTHON) -m pip install --quiet --no-deps --no-compile --only-binary :all: \
	--python-version 3.11 --platform manylinux_2_28_x86_64 --platform manylinux_2_35_x86_64 --target $(@D) --requirement $<
