# `make test`, `test-vm`, `bench`, `demo` and `fixtures`.

TOOLS := $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/tools/*.c))
TEST_LIBS = $(FLEET_LIBS) $(CLIENT_LIBS) $(WORKER_LIBS) $(DAEMON_LIBS) $(COMMON_LIBS)
TEST_ARCHIVES := $(call archives,fleet client worker daemon runtime common)

# One cmocka program for each tests/unit/test_*.c. The other files there are shared by all of them.
UNIT_SOURCES := $(wildcard tests/unit/test_*.c)
UNIT_PROGRAMS := $(patsubst tests/%.c,$(BUILD)/%,$(UNIT_SOURCES))

SANITIZED := $(BUILD)/sanitized
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

.PHONY: test test-runtimes test-programs unit-programs test-vm bench bench-programs demo fixtures
test: packages-test
	+@$(SUBMAKE) test-programs
	+@$(SUBMAKE) BUILD=$(SANITIZED) CFLAGS='$(SANITIZE)' all unit-programs
	@PERFD_BUILD=$(BUILD) $(PYTHON) -B tests/run.py \
		$(UNIT_PROGRAMS) $(UNIT_PROGRAMS:$(BUILD)/%=$(SANITIZED)/%)

# Every version of every runtime, from conda-forge. ONLY="NAME..." picks tests/runtimes/test_NAME.py.
test-runtimes: packages-test
	+@$(SUBMAKE) all
	@PERFD_BUILD=$(BUILD) $(PYTHON) -B -m pytest $(or $(ONLY:%=tests/runtimes/test_%.py),tests/runtimes)

test-programs: all man unit-programs $(TOOLS)
	@:

unit-programs: $(UNIT_PROGRAMS)

$(BUILD)/libunit.a: $(call objects,$(filter-out $(UNIT_SOURCES),$(wildcard tests/unit/*.c)))

$(UNIT_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/tests/%.o $(BUILD)/libunit.a $(TEST_ARCHIVES) \
		| $(BUILD)/unit/perfd-worker
	@$(link) $(UNIT_LDFLAGS) -lcmocka $(TEST_LIBS)

# A program finds the worker beside itself.
$(BUILD)/unit/perfd-worker: $(BUILD)/perfd-worker
	@mkdir -p $(@D) && ln -sf ../perfd-worker $@

# The store's test makes these calls fail, one after another.
STORE_FAULTS := malloc calloc reallocarray strdup ZSTD_createCCtx openat write fdatasync fsync
$(BUILD)/unit/test_store: UNIT_LDFLAGS = $(foreach name,$(STORE_FAULTS),-Wl,--wrap=$(name))

$(TOOLS): $(BUILD)/%: $(BUILD)/obj/tests/%.o $(BUILD)/libcommon.a
	@mkdir -p $(@D)
	@$(link) $(TOOL_LIBS) $(COMMON_LIBS)

$(BUILD)/tools/load_readers: $(call archives,daemon runtime)
$(BUILD)/tools/load_readers: TOOL_LIBS = $(call archives,common) $(DAEMON_LIBS)

# ONLY="NAME..." picks tests/vm/test_NAME.py. Another architecture or Debian release runs a few.
GUEST_TESTS = $(or $(ONLY),$(if $(ARCH),service live_stacks truth runtimes),$(if $(RELEASE),service live_stacks memory timer))
test-vm: packages-vm $(if $(ARCH),packages-cross)
	@$(AS_ROOT) env PERFD_BUILD=$(BUILD) ARCH=$(ARCH) RELEASE=$(RELEASE) CASES="$(CASES)" \
		DEBIAN_MIRROR=$(DEBIAN_MIRROR) \
		$(PYTHON) -B -m pytest -v --tb=short --durations=5 $(or $(GUEST_TESTS:%=tests/vm/test_%.py),tests/vm)

demo: packages-demo
	+@$(SUBMAKE) all
	@$(AS_ROOT) env PERFD_BUILD=$(BUILD) $(PYTHON) -B tests/e2e/demo.py

# Runs every tests/bench/bench_NAME.py; ONLY="NAME..." picks some.
bench: packages-test $(if $(BENCH_OTEL),packages-vm)
	+@$(SUBMAKE) bench-programs
	@$(AS_ROOT) env PERFD_BUILD=$(BUILD) BENCH_SCALE=$(BENCH_SCALE) BENCH_RELEASE=$(BENCH_RELEASE) \
		BENCH_OTEL=$(BENCH_OTEL) DEBIAN_MIRROR=$(DEBIAN_MIRROR) \
		$(PYTHON) -B tests/bench/run.py $(ONLY)

bench-programs: all $(TOOLS) $(NODE_MODULES)
	@:

# Records what later releases must keep of this one. See docs/releases.md.
fixtures: packages-test
	+@$(SUBMAKE) all
	@$(AS_ROOT) unshare --mount env PERFD_BUILD=$(BUILD) PYTHONPATH=tests/e2e \
		$(PYTHON) -B tests/releases/record.py tests/releases/$(VERSION)
