# perfd-worker's own needs.

WORKER_LIBS += -lZydis

# A program finds the worker beside itself.
$(BUILD)/unit/perfd-worker: $(BUILD)/perfd-worker
	@mkdir -p $(@D) && ln -sf ../perfd-worker $@

unit-programs: $(BUILD)/unit/perfd-worker
