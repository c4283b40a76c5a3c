# The test programs and the examples of the C++ header.
STAGED += $(addprefix $(STAGE)/bin/,wrapper wrapper_no_exceptions generate two_gpus)

$(STAGE)/bin/wrapper_no_exceptions: EXCEPTIONS := -fno-exceptions -fno-rtti
$(STAGE)/bin/wrapper $(STAGE)/bin/wrapper_no_exceptions: tests/c/wrapper.cpp include/devbound.hpp include/devbound.h | $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE_CXX) -O0 -g1 -Wshadow -Wconversion -Wold-style-cast $(EXCEPTIONS) $< -o $@ $(LINK_DEVBOUND)

$(STAGE)/bin/generate $(STAGE)/bin/two_gpus: $(STAGE)/bin/%: examples/%.cpp include/devbound.hpp include/devbound.h | $(LIBRARY)
	@mkdir -p $(@D)
	$(COMPILE_CXX) -O0 -g1 $< -o $@ $(LINK_DEVBOUND)
