# `make install`, `uninstall` and `deb`. Every unit in systemd/ and page in man/ is found by itself.

# systemd searches only these prefixes. Under any other, all files stay below it and the units are
# linked.
SYSTEM_PREFIX = $(filter /usr /usr/local,$(PREFIX:%/=%))
BINDIR ?= $(PREFIX)/bin
SBINDIR ?= $(PREFIX)/sbin
LIBEXECDIR = $(PREFIX)/libexec/perfd
DATADIR ?= $(PREFIX)/share
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSUSERSDIR ?= $(PREFIX)/lib/sysusers.d
ZSHDIR ?= $(DATADIR)/zsh/site-functions
CONFIGDIR = $(if $(SYSTEM_PREFIX),,$(PREFIX))/etc/perfd

MAN_PAGES := $(patsubst man/%.scd,$(BUILD)/man/%,$(wildcard man/*.scd))
UNIT_FILES := $(wildcard $(foreach kind,service socket timer,systemd/*.$(kind) systemd/*.$(kind).in))
UNITS := $(notdir $(UNIT_FILES:.in=))
CONFIG_FILES := $(wildcard conf/*.conf)

# Each entry is MODE:SOURCE:DESTINATION.
below = $(foreach file,$(2),$(1):$(file):$(3)/$(notdir $(file:.in=)))
INSTALLED = $(call below,755,$(BUILD)/perfd,$(SBINDIR)) \
	$(call below,755,$(BUILD)/perfctl,$(BINDIR)) \
	$(call below,755,$(filter $(BUILD)/perfd-%,$(PROGRAMS)),$(LIBEXECDIR)) \
	$(call below,644,$(UNIT_FILES),$(UNITDIR)) \
	$(call below,644,$(wildcard conf/fleet/*),$(DATADIR)/perfd) \
	$(call below,644,$(wildcard docs/*.md),$(DATADIR)/doc/perfd) \
	$(foreach page,$(MAN_PAGES),$(call below,644,$(page),$(DATADIR)/man/man$(subst .,,$(suffix $(page))))) \
	644:systemd/perfd.sysusers:$(SYSUSERSDIR)/perfd.conf \
	644:completions/perfctl.bash:$(DATADIR)/bash-completion/completions/perfctl \
	644:completions/perfctl.zsh:$(ZSHDIR)/_perfctl

SUBSTITUTE = sed -e 's|@BINDIR@|$(BINDIR)|g; s|@SBINDIR@|$(SBINDIR)|g; s|@CONFIGDIR@|$(CONFIGDIR)|g' \
	-e 's|@CONFIG_OPTION@|$(if $(SYSTEM_PREFIX),, --config $(CONFIGDIR)/perfd.conf)|'
# Whether this is root installing on a machine that runs systemd.
LIVE = $(if $(DESTDIR)$(AS_ROOT),,$(wildcard /run/systemd/system))

.PHONY: man install uninstall
man: $(MAN_PAGES)

$(BUILD)/man/%: man/%.scd
	@mkdir -p $(@D)
	scdoc <$< >$@

install: all man
	@set -e; for entry in $(INSTALLED); do \
		IFS=:; set -- $$entry; echo "INSTALL $(DESTDIR)$$3"; \
		case $$2 in \
		*.in) install -D -m $$1 $$2 "$(DESTDIR)$$3"; $(SUBSTITUTE) $$2 > "$(DESTDIR)$$3" ;; \
		*) install -D -m $$1 $$2 "$(DESTDIR)$$3" ;; \
		esac; \
	done
	@set -e; for file in $(notdir $(CONFIG_FILES)); do \
		to="$(DESTDIR)$(CONFIGDIR)/$$file"; \
		if [ -e "$$to" ] || [ -L "$$to" ]; then echo "KEEP $$to"; \
		else echo "INSTALL $$to"; install -D -m 644 conf/$$file "$$to"; fi; \
	done
	$(if $(LIVE),systemd-sysusers $(SYSUSERSDIR)/perfd.conf)
	$(if $(LIVE),$(if $(SYSTEM_PREFIX),systemctl daemon-reload,systemctl link $(UNITS:%=$(UNITDIR)/%)))

# The history, the users and a config that was edited stay.
uninstall:
	$(if $(and $(LIVE),$(wildcard $(UNITDIR)/perfd.service)),systemctl stop $(UNITS) && systemctl disable $(UNITS))
	@set -e; for entry in $(INSTALLED); do rm -fv "$(DESTDIR)$${entry##*:}"; done
	@set -e; for file in $(notdir $(CONFIG_FILES)); do \
		to="$(DESTDIR)$(CONFIGDIR)/$$file"; \
		if cmp -s conf/$$file "$$to"; then rm -v "$$to"; elif [ -e "$$to" ]; then echo "KEEP $$to"; fi; \
	done
	@set -e; for own in $(LIBEXECDIR) $(DATADIR)/perfd $(DATADIR)/doc/perfd $(CONFIGDIR); do \
		[ ! -d "$(DESTDIR)$$own" ] || rmdir --ignore-fail-on-non-empty "$(DESTDIR)$$own"; \
	done
	$(if $(LIVE),systemctl daemon-reload)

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
