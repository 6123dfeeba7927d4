# The HTML viewer, as a C string. Only its checks need node.

GENERATED += $(BUILD)/gen/viewer.html.h
NODE_MODULES := node_modules/.package-lock.json
TEST_PROGRAMS += $(NODE_MODULES)
BENCH_PROGRAMS += $(NODE_MODULES)
LINTS += lint-viewer

$(BUILD)/gen/viewer.html.h: $(wildcard client/viewer/*)
	@mkdir -p $(@D)
	@client/viewer/embed.sh $(VERSION) > $@

$(NODE_MODULES): package.json package-lock.json
	@npm ci --loglevel=error

.PHONY: lint-viewer
lint-viewer: $(NODE_MODULES)
	@node_modules/.bin/tsc -p client/viewer
	@node_modules/.bin/eslint --max-warnings=0 client/viewer tests/browser
	@shellcheck client/viewer/embed.sh
