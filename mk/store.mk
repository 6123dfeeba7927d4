# The store's test makes these calls fail, one after another.
STORE_FAULTS := malloc calloc reallocarray strdup ZSTD_createCCtx openat write fdatasync fsync
$(BUILD)/unit/test_store: UNIT_LDFLAGS = $(foreach name,$(STORE_FAULTS),-Wl,--wrap=$(name))
