# `make deb` leaves the package in $(BUILD)/deb. It builds in a copy, because dpkg-buildpackage
# cleans the tree and writes into its parent.

.PHONY: deb deb-package
deb: packages-deb
	+@$(SUBMAKE) deb-package
	lintian --fail-on error,warning $(BUILD)/deb/perfd_*.changes
	@ls $(BUILD)/deb/*.deb

deb-package:
	rm -rf $(BUILD)/deb && mkdir -p $(BUILD)/deb/perfd
	tar -c --exclude=node_modules $(filter-out build% $(BUILD),$(wildcard *)) | tar -xC $(BUILD)/deb/perfd
	cd $(BUILD)/deb/perfd && env -u MAKEFLAGS -u BUILD dpkg-buildpackage --build=binary --no-sign
