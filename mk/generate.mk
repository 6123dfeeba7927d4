# Sources that the build makes. Each header in GENERATED exists before any C file is compiled.

# Each NAME.bpf.c becomes NAME.bpf.h: its object file, as an array's initialiser.
BPF_CC ?= clang
BPF_SOURCES := $(shell find $(wildcard daemon runtime) -name '*.bpf.c')
BPF_MACHINE = $(shell $(CC) -dumpmachine)
BPF_CFLAGS = -target bpf -mcpu=v3 -O2 -g -Wall -Werror -I. -fdebug-prefix-map=$(CURDIR)=. \
	-isystem $(LIBRARIES)/include \
	-D__TARGET_ARCH_$(if $(filter aarch64%,$(BPF_MACHINE)),arm64,x86) \
	-idirafter /usr/include/$(shell $(BPF_CC) -print-multiarch 2>/dev/null || gcc -print-multiarch)

GENERATED += $(patsubst %.c,$(BUILD)/gen/%.h,$(BPF_SOURCES))

# A runtime's read.c is compiled both as BPF and for the worker.
GENERATED += $(patsubst %.c,$(BUILD)/gen/%.bpf.h,$(wildcard runtime/*/read.c))

define compile-bpf
@mkdir -p $(@D)
@echo "BPF $<"
@$(BPF_CC) $(BPF_CFLAGS) -MMD -MP -c -o $@ $<
endef

$(BUILD)/obj/%.bpf.o: %.bpf.c | $(REQUIREMENTS)
	$(compile-bpf)

$(BUILD)/obj/runtime/%/read.bpf.o: runtime/%/read.c | $(REQUIREMENTS)
	$(compile-bpf)

$(BUILD)/gen/%.bpf.h: $(BUILD)/obj/%.bpf.o
	@mkdir -p $(@D)
	@od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' > $@

# Text that programs carry as C strings.
GENERATED += $(patsubst %,$(BUILD)/gen/%.h,io.perfd.varlink clickhouse.sql viewer.html)

$(BUILD)/gen/io.perfd.varlink.h: common/protocol/io.perfd.varlink
$(BUILD)/gen/clickhouse.sql.h: conf/fleet/clickhouse.sql
$(BUILD)/gen/io.perfd.varlink.h $(BUILD)/gen/clickhouse.sql.h:
	@mkdir -p $(@D)
	@sed -e 's/[\\"]/\\&/g' -e 's/.*/"&\\n"/' $< > $@

$(BUILD)/gen/viewer.html.h: $(wildcard client/viewer/*)
	@mkdir -p $(@D)
	@client/viewer/embed.sh $(VERSION) > $@

# pprof's messages, compiled by protobuf-c.
GENERATED += $(BUILD)/gen/pprof.pb-c.h

$(BUILD)/gen/%.pb-c.c $(BUILD)/gen/%.pb-c.h: common/export/%.proto
	@mkdir -p $(@D)
	@protoc-c --proto_path=$(<D) --c_out=$(@D) $<

$(BUILD)/libcommon.a: $(BUILD)/obj/$(BUILD)/gen/pprof.pb-c.o
