# The Varlink interface description, as a C string.

GENERATED += $(BUILD)/gen/io.perfd.varlink.h

$(BUILD)/gen/io.perfd.varlink.h: common/protocol/io.perfd.varlink
	@mkdir -p $(@D)
	@sed -e 's/[\\"]/\\&/g' -e 's/.*/"&\\n"/' $< > $@
