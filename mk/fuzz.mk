# `make fuzz` runs each tests/fuzz/fuzz_NAME.c under libFuzzer, for FUZZ_SECONDS; ONLY="NAME..."
# picks some. It starts from tests/fuzz/seeds/NAME/, and with -j runs several at once.

FUZZ_SECONDS ?= 600
# clang's pointer-overflow check also stops at NULL + 0, the end of every empty array.
FUZZ_CFLAGS := -fsanitize=fuzzer-no-link -fno-sanitize=pointer-overflow
FUZZ_NAMES = $(or $(ONLY),$(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c)))

.PHONY: fuzz
fuzz: packages-fuzz
	+@$(SUBMAKE) --keep-going BUILD=$(BUILD)/fuzz CC=clang WERROR= \
		CFLAGS='$(SANITIZE) $(FUZZ_CFLAGS)' $(FUZZ_NAMES:%=run-fuzzer-%)

$(BUILD)/fuzz_%: $(BUILD)/obj/tests/fuzz/fuzz_%.o $(TEST_ARCHIVES)
	@$(link) -fsanitize=fuzzer $(TEST_LIBS)

run-fuzzer-%: $(BUILD)/fuzz_%
	@mkdir -p $(BUILD)/corpus/$*
	@$< -max_total_time=$(FUZZ_SECONDS) -timeout=10 -close_fd_mask=3 -artifact_prefix=$(BUILD)/$*- \
		$(BUILD)/corpus/$* $(wildcard tests/fuzz/seeds/$*) 2>$(BUILD)/$*.log || \
		{ tail -n 60 $(BUILD)/$*.log; exit 1; }
	@echo "$*: $$(tail -n 1 $(BUILD)/$*.log), nothing found"
