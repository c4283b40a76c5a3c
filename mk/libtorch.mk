# The tests of operators that devbound lacks, as far as they need PyTorch itself.

.PHONY: test-libtorch

FULL_TESTS += test-libtorch

# The count shows that they were not skipped.
test-libtorch: stage $(HOSTS_VENV)/installed
	LD_LIBRARY_PATH=$$(echo $(abspath $(HOSTS_VENV))/lib/*/site-packages/torch/lib) $(ON_SIMULATOR) \
		$(STAGE)/run the_real_libtorch | awk '1; /ok\. 2 passed/ { seen = 1 } END { exit !seen }'
