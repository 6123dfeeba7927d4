# `make test`, `make test-vm` and `make demo`. Programs that end-to-end tests need are added to
# TEST_PROGRAMS.

SANITIZED := $(BUILD)/sanitized
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

.PHONY: test test-programs test-vm demo
test: packages-test
	+@$(SUBMAKE) test-programs
	+@$(SUBMAKE) BUILD=$(SANITIZED) CFLAGS='$(SANITIZE)' all unit-programs
	@PERFD_BUILD=$(BUILD) $(PYTHON) -B tests/run.py \
		$(UNIT_PROGRAMS) $(UNIT_PROGRAMS:$(BUILD)/%=$(SANITIZED)/%)

.SECONDEXPANSION:
test-programs: all man unit-programs $$(TEST_PROGRAMS)
	@:

# ONLY="NAME..." picks tests/vm/test_NAME.py. Another architecture is slow, and runs only two.
GUEST_TESTS = $(or $(ONLY),$(if $(ARCH),service truth))
test-vm: packages-vm $(if $(ARCH),packages-cross)
	@$(AS_ROOT) env PERFD_BUILD=$(BUILD) ARCH=$(ARCH) CASES="$(CASES)" DEBIAN_MIRROR=$(DEBIAN_MIRROR) \
		$(PYTHON) -B -m pytest -v --tb=short --durations=5 $(or $(GUEST_TESTS:%=tests/vm/test_%.py),tests/vm)

demo: packages-demo
	+@$(SUBMAKE) all
	@$(AS_ROOT) env PERFD_BUILD=$(BUILD) $(PYTHON) -B tests/e2e/demo.py
