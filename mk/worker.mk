# What perfd-worker and `perfctl report --lines` need.

WORKER_LIBS += -lZydis
FLEET_LIBS += -ldebuginfod

# A program finds the worker beside itself.
$(BUILD)/unit/perfd-worker: $(BUILD)/perfd-worker
	@mkdir -p $(@D) && ln -sf ../perfd-worker $@

unit-programs $(UNIT_PROGRAMS): | $(BUILD)/unit/perfd-worker
