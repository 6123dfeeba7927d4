# `make lint`. Other jobs may add checks to LINTS. clang-tidy looks again only at what has changed.

LINT_C = $(shell find common runtime daemon worker client fleet tests -name node_modules -prune -o -name '*.[ch]' -print)
LINT_TIDY = $(patsubst %.c,$(BUILD)/tidy/%.ok,$(filter-out %.bpf.c,$(filter %.c,$(LINT_C))))
LINT_SHELL = $(wildcard completions/*.bash debian/*.post*) \
	$(shell grep -rlE '^\#!/(usr/)?bin/(env )?(ba)?sh' .ci tests)
LINTS += lint-format lint-python lint-shell lint-tidy

.PHONY: lint lint-format lint-python lint-shell lint-tidy
lint: packages-lint
	+@$(SUBMAKE) --keep-going $(LINTS)

lint-format:
	@clang-format --dry-run -Werror $(LINT_C)

lint-python:
	@$(PYTHON) -m flake8

lint-shell:
	@shellcheck $(LINT_SHELL)

lint-tidy: $(LINT_TIDY)

.SECONDEXPANSION:
$(BUILD)/tidy/%.ok: %.c .clang-tidy | $$(GENERATED)
	@mkdir -p $(@D)
	@echo "TIDY $<"
	@clang-tidy --quiet $< -- $(PERFD_CPPFLAGS) -std=gnu11 -fno-caret-diagnostics
	@$(CC) $(PERFD_CPPFLAGS) -MM -MP -MT $@ -MF $(@:.ok=.d) $<
	@touch $@

-include $(wildcard $(LINT_TIDY:.ok=.d))
