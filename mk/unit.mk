# One cmocka program for each tests/unit/test_*.c. The other files there are shared by all of them.

UNIT_SOURCES := $(wildcard tests/unit/test_*.c)
UNIT_PROGRAMS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(UNIT_SOURCES))
UNIT_ARCHIVES := $(patsubst %,$(BUILD)/lib%.a,unit fleet client worker daemon common)

.PHONY: unit-programs
unit-programs: $(UNIT_PROGRAMS)

$(BUILD)/libunit.a: $(call objects,$(filter-out $(UNIT_SOURCES),$(wildcard tests/unit/*.c)))

$(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.o $(UNIT_ARCHIVES)
	@mkdir -p $(@D)
	@$(link) $(UNIT_LDFLAGS) -lcmocka $(FLEET_LIBS) $(CLIENT_LIBS) $(WORKER_LIBS) $(DAEMON_LIBS) \
		$(COMMON_LIBS)
