# Builds the programs into $(BUILD). The other jobs are in mk/.

VERSION := 0.2.0
BUILD ?= build
PREFIX ?= /usr/local

CFLAGS ?= -O2 -g
# Debian keeps libiberty's headers in a folder of their own, and Fedora does not.
PERFD_CPPFLAGS = -I. -I$(BUILD)/gen -isystem $(LIBRARIES)/include -idirafter /usr/include/libiberty \
	-D_GNU_SOURCE -DPERFD_VERSION='"$(VERSION)"' $(CPPFLAGS)
# Another compiler's new warning must not stop a user's build.
WERROR ?= $(if $(filter true,$(CI)),-Werror)
WARNINGS := -Wall -Wextra $(WERROR) -Wno-missing-field-initializers -Wshadow -Wformat=2 -Wno-format-nonliteral \
	-Wstrict-prototypes -Wmissing-prototypes -Wvla
PERFD_CFLAGS = -std=gnu11 -pthread -fstack-protector-strong -ffunction-sections $(WARNINGS) $(CFLAGS)
PERFD_LDFLAGS = -pthread -Wl,--as-needed,--gc-sections,-z,relro,-z,now -L$(LIBRARIES)/lib $(LDFLAGS)

# The libraries that each program may use. It links only those that it calls.
COMMON_LIBS := -lzstd -lxxhash -ljson-c -lsystemd -lm
EXPORT_LIBS := -liberty -lmd -lprotobuf-c -lz
DAEMON_LIBS := -linih -lbpf -lelf -lz -ltraceevent
WORKER_LIBS := -ldw -lelf -lunwind-generic -lunwind -lseccomp -llzma -lz -lZydis -liberty
CLIENT_LIBS := -lncursesw -ltinfo $(EXPORT_LIBS)
FLEET_LIBS := -lcurl -ldebuginfod $(EXPORT_LIBS)

# Each of these folders becomes an archive of all the C files below it.
PARTS := common runtime daemon worker client fleet
PROGRAMS := $(addprefix $(BUILD)/,perfd perfd-worker perfctl perfd-fleet)

sources = $(if $(wildcard $(1)),$(sort $(shell find $(1) -name '*.c' ! -name '*.bpf.c')))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out %/main.c,$(1)))
archives = $(patsubst %,$(BUILD)/lib%.a,$(1))
link = $(CC) $(CFLAGS) $(PERFD_LDFLAGS) -o $@ $^

.PHONY: all clean
.DELETE_ON_ERROR:
.SECONDARY:
all: $(PROGRAMS)

include $(patsubst %,mk/%.mk,libraries generate packages install dist test fuzz lint)

$(foreach part,$(PARTS),$(eval $(call archives,$(part)): $(call objects,$(call sources,$(part)))))

$(BUILD)/perfd: $(BUILD)/obj/daemon/main.o $(call archives,daemon runtime common)
	$(link) $(DAEMON_LIBS) $(COMMON_LIBS)

$(BUILD)/perfd-worker: $(BUILD)/obj/worker/main.o $(call archives,worker runtime common)
	$(link) $(WORKER_LIBS) $(COMMON_LIBS)

$(BUILD)/perfctl: $(BUILD)/obj/client/main.o $(call archives,client common)
	$(link) $(CLIENT_LIBS) $(COMMON_LIBS)

$(BUILD)/perfd-fleet: $(BUILD)/obj/fleet/main.o $(call archives,fleet common)
	$(link) $(FLEET_LIBS) $(COMMON_LIBS)

$(BUILD)/%.a:
	@mkdir -p $(@D) && rm -f $@
	@$(AR) rcsTP $@ $^

$(BUILD)/obj/%.o: %.c | $(GENERATED)
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(CC) $(PERFD_CPPFLAGS) $(PERFD_CFLAGS) -MMD -MP -c -o $@ $<

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
