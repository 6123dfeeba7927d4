# The generator of recordings of machines that are too large to have.

TEST_PROGRAMS += $(BUILD)/tools/simulate_machine
BENCH_PROGRAMS += $(BUILD)/tools/simulate_machine
