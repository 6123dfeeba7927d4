# perfd-fleet carries the ClickHouse schema as a C string. The same files are installed for operators.

SHARED_DATA += $(wildcard conf/fleet/*)
GENERATED += $(BUILD)/gen/clickhouse.sql.h

$(BUILD)/gen/clickhouse.sql.h: conf/fleet/clickhouse.sql
	@mkdir -p $(@D)
	@sed -e 's/[\\"]/\\&/g' -e 's/.*/"&\\n"/' $< > $@
