# pprof's messages, compiled by protobuf-c.

GENERATED += $(BUILD)/gen/pprof.pb-c.h
CLIENT_LIBS += -lprotobuf-c

$(BUILD)/gen/%.pb-c.c $(BUILD)/gen/%.pb-c.h: client/formats/%.proto
	@mkdir -p $(@D)
	@protoc-c --proto_path=$(<D) --c_out=$(@D) $<

$(BUILD)/libclient.a: $(BUILD)/obj/$(BUILD)/gen/pprof.pb-c.o
