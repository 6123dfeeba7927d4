# `make dist` and `make image`. Both leave an archive in $(BUILD)/dist.
#
# The programs are compiled in a Debian 11 root, so they run on any later glibc, and use the host's:
# its users and host names then resolve as they do for every other program. All other libraries go
# along as shared objects.

DIST_NAME = perfd-$(VERSION)-linux-$(shell uname -m)
IMAGE ?= localhost/perfd:$(VERSION)

.PHONY: dist image in-root-dist in-root-image
dist image:
	@.ci/install-packages dist
	@mkdir -p $(BUILD)/dist
	@$(AS_ROOT) env DEBIAN_MIRROR=$(DEBIAN_MIRROR) mk/dist/in-root.sh $(BUILD)/dist \
		in-root-$@ IMAGE=$(IMAGE)
	@ls $(BUILD)/dist/$(DIST_NAME).$(if $(filter image,$@),oci.tar,tar.gz)

# An RPATH, unlike a RUNPATH, also finds the libraries' own libraries. No entry leaves the tree.
DIST_LDFLAGS := -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/lib:$$ORIGIN/../libexec/perfd/lib'
DIST_TREE = $(BUILD)/$(DIST_NAME)

in-root-dist: PERFD_LDFLAGS += $(DIST_LDFLAGS)
in-root-dist: all man
	@rm -rf $(BUILD)/staged $(DIST_TREE)
	+@$(SUBMAKE) install DESTDIR=$(BUILD)/staged >/dev/null
	@mv $(BUILD)/staged/usr/local $(DIST_TREE) && mv $(BUILD)/staged/etc $(DIST_TREE)
	@mk/dist/bundle.sh $(DIST_TREE) $(LIBRARIES)
	@tar -czf $(DIST_TREE).tar.gz --sort=name --owner=0 --group=0 -C $(BUILD) $(DIST_NAME)

in-root-image: in-root-dist
	@mk/dist/image.sh $(DIST_TREE) $(IMAGE) $(DIST_TREE).oci.tar
