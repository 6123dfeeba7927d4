# Each NAME.bpf.c under daemon/ becomes NAME.bpf.h: its object file, as an array's initialiser.

BPF_CC ?= clang
BPF_SOURCES := $(shell find daemon -name '*.bpf.c')
BPF_MACHINE = $(shell $(CC) -dumpmachine)
BPF_CFLAGS = -target bpf -mcpu=v3 -O2 -g -Wall -Werror -I. -fdebug-prefix-map=$(CURDIR)=. \
	-D__TARGET_ARCH_$(if $(filter aarch64%,$(BPF_MACHINE)),arm64,x86) \
	-idirafter /usr/include/$(shell $(BPF_CC) -print-multiarch 2>/dev/null || gcc -print-multiarch)

DAEMON_LIBS += -lbpf -ltraceevent
GENERATED += $(patsubst %.c,$(BUILD)/gen/%.h,$(BPF_SOURCES))

$(BUILD)/obj/%.bpf.o: %.bpf.c
	@mkdir -p $(@D)
	@echo "BPF $<"
	@$(BPF_CC) $(BPF_CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/gen/%.bpf.h: $(BUILD)/obj/%.bpf.o
	@mkdir -p $(@D)
	@od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' > $@
