# `make fixtures` records what later releases must keep of this one. See docs/releases.md.

.PHONY: fixtures
fixtures: packages-test
	+@$(SUBMAKE) all
	@$(AS_ROOT) unshare --mount env PERFD_BUILD=$(BUILD) PYTHONPATH=tests/e2e \
		$(PYTHON) -B tests/releases/record.py tests/releases/$(VERSION)
