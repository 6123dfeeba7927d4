# `make lint`. clang-tidy looks again only at what has changed.

LINT_C = $(shell find $(wildcard $(PARTS)) tests -name node_modules -prune -o -name '*.[ch]' -print)
LINT_TIDY = $(patsubst %.c,$(BUILD)/tidy/%.ok,$(filter-out %.bpf.c,$(filter %.c,$(LINT_C))))
LINT_SHELL = $(wildcard completions/*.bash debian/*.post*) \
	$(shell grep -rlE '^\#!/(usr/)?bin/(env )?(ba)?sh' .ci client mk tests)
LINTS := lint-includes lint-viewer lint-format lint-python lint-shell lint-tidy

.PHONY: lint $(LINTS)
lint: packages-lint
	+@$(SUBMAKE) --keep-going $(LINTS)

lint-includes:
	@$(PYTHON) -B tests/lint_includes.py

lint-format:
	@clang-format --dry-run -Werror $(LINT_C)

lint-python:
	@$(PYTHON) -m flake8

lint-shell:
	@shellcheck $(LINT_SHELL)

lint-viewer: $(NODE_MODULES)
	@node_modules/.bin/tsc -p client/viewer
	@node_modules/.bin/eslint --max-warnings=0 client/viewer

lint-tidy: $(LINT_TIDY)

$(BUILD)/tidy/%.ok: %.c .clang-tidy | $(GENERATED)
	@mkdir -p $(@D)
	@echo "TIDY $<"
	@clang-tidy --quiet $< -- $(PERFD_CPPFLAGS) -std=gnu11 -fno-caret-diagnostics
	@$(CC) $(PERFD_CPPFLAGS) -MM -MP -MT $@ -MF $(@:.ok=.d) $<
	@touch $@

-include $(wildcard $(LINT_TIDY:.ok=.d))
