# `make packages-NAME` installs what is missing of .ci/packages-NAME, and of the lists it builds on.
# A job that needs packages makes them first and builds in a second make, so that -j can't race them.

PYTHON := /usr/bin/python3
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
JOBS = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
SUBMAKE = $(MAKE) --no-print-directory $(JOBS)

packages-%:
	@.ci/install-packages $(sort build $* $(if $(filter lint,$*),test))

# For `make lint` and `make bench`. The tests that need one of these packages skip without it.
NODE_MODULES := node_modules/.package-lock.json
$(NODE_MODULES): package.json package-lock.json
	@npm ci --loglevel=error
