# Builds the programs into $(BUILD). Every other job has its own file under mk/.

VERSION := 0.1.0
BUILD ?= build
PREFIX ?= /usr/local

CFLAGS ?= -O2 -g
PERFD_CPPFLAGS = -I. -I$(BUILD)/gen -D_GNU_SOURCE -DPERFD_VERSION='"$(VERSION)"' $(CPPFLAGS)
# Another compiler's new warning must not stop a user's build.
WERROR ?= $(if $(filter true,$(CI)),-Werror)
WARNINGS := -Wall -Wextra $(WERROR) -Wno-missing-field-initializers -Wshadow -Wformat=2 -Wno-format-nonliteral \
	-Wstrict-prototypes -Wmissing-prototypes -Wvla
PERFD_CFLAGS = -std=gnu11 -pthread -fstack-protector-strong -ffunction-sections $(WARNINGS) $(CFLAGS)
PERFD_LDFLAGS = -pthread -Wl,--as-needed,--gc-sections,-z,relro,-z,now $(LDFLAGS)

# The libraries that each program may use. It links only those that it calls.
COMMON_LIBS := -lzstd -lxxhash -ljson-c -lsystemd -lm
DAEMON_LIBS := -linih
WORKER_LIBS := -ldw -lelf -lunwind-generic -lunwind -lseccomp -llzma -lz
CLIENT_LIBS := -liberty -lz
FLEET_LIBS := -lcurl

sources = $(sort $(shell find $(1) -name '*.c' ! -name '*.bpf.c'))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out %/main.c,$(1)))

COMMON_SOURCES := $(call sources,common)
WORKER_SOURCES := $(call sources,worker)
DAEMON_SOURCES := $(call sources,daemon)
FLEET_SOURCES := $(call sources,fleet)
CLIENT_SOURCES := $(call sources,client)

PROGRAMS := $(addprefix $(BUILD)/,perfd perfd-worker perfctl perfd-fleet)

.PHONY: all clean
.DELETE_ON_ERROR:
.SECONDARY:
all: $(PROGRAMS)

# These may add to the library lists, to GENERATED (headers that sources include) and to the
# prerequisites of an archive.
include $(sort $(wildcard mk/*.mk))

$(BUILD)/libcommon.a: $(call objects,$(COMMON_SOURCES))
$(BUILD)/libdaemon.a: $(call objects,$(DAEMON_SOURCES))
$(BUILD)/libworker.a: $(call objects,$(WORKER_SOURCES))
$(BUILD)/libclient.a: $(call objects,$(CLIENT_SOURCES))
$(BUILD)/libfleet.a: $(call objects,$(FLEET_SOURCES))

link = $(CC) $(CFLAGS) $(PERFD_LDFLAGS) -o $@ $^

$(BUILD)/perfd: $(BUILD)/obj/daemon/main.o $(BUILD)/libdaemon.a $(BUILD)/libcommon.a
	$(link) $(DAEMON_LIBS) $(COMMON_LIBS)

$(BUILD)/perfd-worker: $(BUILD)/obj/worker/main.o $(BUILD)/libworker.a \
		$(BUILD)/libdaemon.a $(BUILD)/libcommon.a
	$(link) $(WORKER_LIBS) $(COMMON_LIBS)

$(BUILD)/perfctl: $(BUILD)/obj/client/main.o $(BUILD)/libclient.a $(BUILD)/libcommon.a
	$(link) $(CLIENT_LIBS) $(COMMON_LIBS)

$(BUILD)/perfd-fleet: $(BUILD)/obj/fleet/main.o $(BUILD)/libfleet.a $(BUILD)/libclient.a \
		$(BUILD)/libcommon.a
	$(link) $(FLEET_LIBS) $(CLIENT_LIBS) $(COMMON_LIBS)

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
