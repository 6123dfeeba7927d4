# perfctl's own libraries, and the programs that write history for its tests and benchmark.

CLIENT_LIBS += -lncursesw -ltinfo

TEST_PROGRAMS += $(BUILD)/tools/write_history $(BUILD)/tools/stretch_history
BENCH_PROGRAMS += $(BUILD)/tools/stretch_history

$(BUILD)/tools/%: $(BUILD)/obj/tests/tools/%.o $(BUILD)/libcommon.a
	@mkdir -p $(@D)
	@$(link) $(COMMON_LIBS)
