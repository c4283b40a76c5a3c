# Model libraries that are written by hand, to reach what no exported fixture does.

STAGED += $(patsubst %,$(STAGE)/lib/model_%.so,operators products attention lacking layers bridge bridge_libraries prefill decode foreign shims)
STAGED += $(patsubst %,$(STAGE)/lib/model_%.so,folded variants)

LIBRARY_HEADERS := $(wildcard tests/libraries/*.hpp)

$(STAGE)/lib/model_%.so: tests/libraries/%.cpp $(LIBRARY_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE_CXX) -O0 -g1 -shared -fPIC $< -o $@

$(STAGE)/lib/model_bridge_libraries.so: tests/libraries/bridge.cpp $(LIBRARY_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE_CXX) -O0 -g1 -DWITH_LIBRARIES -shared -fPIC $< -o $@

$(STAGE)/lib/model_shims.so: tests/libraries/foreign.cpp $(LIBRARY_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE_CXX) -O0 -g1 -DSHIMS -shared -fPIC $< -o $@

$(STAGE)/lib/model_prefill.so: TOKENS := -DLEAST=2 -DMOST=32
$(STAGE)/lib/model_decode.so: TOKENS := -DLEAST=1 -DMOST=1
$(STAGE)/lib/model_prefill.so $(STAGE)/lib/model_decode.so: tests/libraries/decoder.cpp $(LIBRARY_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE_CXX) -O0 -g1 $(TOKENS) -shared -fPIC $< -o $@

# Under names that no search finds. A test opens one, and devbound then finds it by its soname.
STAGED += $(STAGE)/lib/cublaslt_stand_in.so $(STAGE)/lib/cudnn_stand_in.so $(STAGE)/lib/libtorch_stand_in.so

$(STAGE)/lib/cublaslt_stand_in.so: SONAME := libcublasLt.so.12
$(STAGE)/lib/cudnn_stand_in.so: SONAME := libcudnn.so.9
$(STAGE)/lib/libtorch_stand_in.so: SONAME := libtorch_cuda.so
$(STAGE)/lib/%_stand_in.so: tests/libraries/%.cpp
	@mkdir -p $(@D)
	$(COMPILE_CXX) -g1 -shared -fPIC $< -o $@ -Wl,-soname,$(SONAME) -ldl
