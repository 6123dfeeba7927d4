# What the build needs of the host, and `make libraries`, which supplies the two that old hosts lack.

# Headers and libraries here come before the host's.
LIBRARIES ?= build/libraries

REQUIREMENTS := $(BUILD)/gen/requirements.ok
GENERATED += $(REQUIREMENTS)

$(REQUIREMENTS): mk/requirements.h
	@mkdir -p $(@D)
	@$(CC) $(PERFD_CPPFLAGS) -E -o /dev/null $< || \
		{ echo 'docs/install.md lists the packages for each distribution.' >&2; exit 1; }
	@echo '_Static_assert(__clang_major__ >= 13, "");' | $(BPF_CC) -xc -fsyntax-only - 2>/dev/null || \
		{ echo 'clang 13 or later is needed. Install one and name it: make BPF_CC=clang-16' >&2; exit 1; }
	@touch $@

.PHONY: libraries
libraries:
	mk/libraries.sh $(LIBRARIES)
