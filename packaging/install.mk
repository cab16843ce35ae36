# Installing and packaging, for the top Makefile. debian/rules calls the same targets.

UNIT_DIR ?= $(PREFIX)/lib/systemd/system
PYTHON_DIR ?= $(PREFIX)/lib/hopper/python
WIRESHARK_DIR ?= $(PREFIX)/lib/wireshark/plugins
ZSH_DIR ?= $(PREFIX)/share/zsh/site-functions

TO := $(DESTDIR)$(PREFIX)
MODULE_DIR := $(DESTDIR)/lib/modules/$(KERNEL)/updates
DKMS_DIR := $(DESTDIR)/usr/src/hopper-$(RELEASE)
PYTHON_FILES = $(shell cd userspace/admin && find hopper -name __pycache__ -prune -o -type f -print)
DOCS := $(wildcard docs/*.md docs/*.png)
DATA := install -D -m 644
MANUAL := build/manual/hopper.1
SCHEMA := build/policy.schema.json
SOURCES := Makefile Kconfig $(wildcard .config) LICENSE LICENSES bpf common debian docs examples kernel packaging scripts userspace
# Empty on another distribution.
DEBIAN_SUITE := $(shell . /etc/os-release 2>/dev/null && test "$$ID" = debian && echo "$$VERSION_CODENAME")
SYSROOT := build/sysroots/$(DEBIAN_SUITE)-arm64

# $(call fill,template,target,mode)
define fill
	sed -e 's|@PREFIX@|$(PREFIX)|g; s|@RELEASE@|$(RELEASE)|g; s|@PYTHON@|$(PYTHON)|g; s|@PYTHON_DIR@|$(PYTHON_DIR)|g' \
		packaging/$1.in | install -D -m $3 /dev/stdin $2
endef

.PHONY: installable install install-node install-admin install-module install-dkms uninstall deb deb-native deb-arm64

installable: node build/libblake3.so $(SCHEMA) $(MANUAL)

build/libblake3.so: packaging/blake3.c $(COMMON)
	$(CC) $(C_OPTIONS) $(CFLAGS) $(LDFLAGS) -shared -fPIC -o $@ $<

$(SCHEMA): $(addprefix userspace/admin/,$(PYTHON_FILES)) | $(CONFIG)
	PYTHONPATH=userspace/admin $(PYTHON) -B -m hopper schema >$@

# It writes the other man pages and the completion beside this one.
$(MANUAL): build/bin/hopperd build/bin/hopperctl userspace/admin/hopper/cli/arguments.py $(DOCS) $(wildcard scripts/manual/*.py)
	PYTHONPATH=scripts:userspace/admin $(PYTHON) -B -m manual $(@D)

# The module goes in only if `make module` has built it: a router can do without.
install: install-node install-admin $(if $(wildcard build/module/$(KERNEL)/hopper.ko),install-module)

install-node: node $(MANUAL)
	install -D -t $(TO)/sbin build/bin/hopperd build/bin/hopperctl
	install -D -t $(TO)/lib/hopper packaging/leave
	$(DATA) -t $(TO)/lib/hopper $(OBJECTS)
	$(call fill,hopperd.service,$(DESTDIR)$(UNIT_DIR)/hopperd.service,644)
	$(DATA) -t $(TO)/share/man/man8 build/manual/hopperd.8 build/manual/hopperctl.8
	$(DATA) build/manual/hopperctl.bash $(TO)/share/bash-completion/completions/hopperctl
	$(DATA) -t $(DESTDIR)$(ZSH_DIR) build/manual/_hopperctl
	$(DATA) -t $(TO)/share/doc/hopper-node $(DOCS)

install-admin: build/libblake3.so $(SCHEMA) $(MANUAL)
	$(call fill,hopper,$(TO)/bin/hopper,755)
	@for file in $(PYTHON_FILES); do $(DATA) userspace/admin/$$file $(DESTDIR)$(PYTHON_DIR)/$$file || exit; done
	$(DATA) -t $(DESTDIR)$(PYTHON_DIR)/hopper build/libblake3.so
	$(call fill,hopper-controller.service,$(DESTDIR)$(UNIT_DIR)/hopper-controller.service,644)
	$(DATA) packaging/hopper-admin.sysusers $(TO)/lib/sysusers.d/hopper-admin.conf
	$(DATA) -t $(TO)/share/man/man1 build/manual/hopper.1
	$(DATA) -t $(TO)/share/man/man5 build/manual/hopper-policy.5
	$(DATA) build/manual/hopper.bash $(TO)/share/bash-completion/completions/hopper
	$(DATA) -t $(DESTDIR)$(ZSH_DIR) build/manual/_hopper
	$(DATA) -t $(TO)/share/doc/hopper-admin $(DOCS)
	$(DATA) -t $(TO)/share/doc/hopper-admin/examples $(wildcard examples/*.yaml) packaging/keepalived.conf
	$(DATA) -t $(TO)/share/hopper $(SCHEMA) packaging/alerts.yml
	$(DATA) -t $(DESTDIR)$(WIRESHARK_DIR) userspace/wireshark/hopper.lua

install-module: module
	$(DATA) -t $(MODULE_DIR) build/module/$(KERNEL)/hopper.ko
	$(if $(DESTDIR),,depmod $(KERNEL))

# Without the override, DKMS takes Linux's driver for a TV card, also hopper.ko, for ours, and installs nothing.
install-dkms: $(CONFIG)
	$(DATA) -t $(DKMS_DIR) $(wildcard kernel/* common/*.h) common/bundle.c common/message.c $(CONFIG)
	install -t $(DKMS_DIR) scripts/add-btf packaging/show-warnings
	$(call fill,dkms.conf,$(DKMS_DIR)/dkms.conf,644)
	echo hopper_version-override | $(DATA) /dev/stdin $(DESTDIR)/usr/share/dkms/modules_to_force_install/hopper

# Files only: keys, state and what is in the kernel stay.
uninstall:
	rm -f $(TO)/sbin/hopperd $(TO)/sbin/hopperctl $(TO)/bin/hopper $(TO)/lib/sysusers.d/hopper-admin.conf \
		$(addprefix $(DESTDIR)$(UNIT_DIR)/,hopperd.service hopper-controller.service) \
		$(addprefix $(TO)/share/man/,man1/hopper.1 man5/hopper-policy.5 man8/hopperd.8 man8/hopperctl.8) \
		$(addprefix $(TO)/share/bash-completion/completions/,hopper hopperctl) \
		$(addprefix $(DESTDIR)$(ZSH_DIR)/,_hopper _hopperctl) $(DESTDIR)$(WIRESHARK_DIR)/hopper.lua $(MODULE_DIR)/hopper.ko
	rm -rf $(DESTDIR)$(PYTHON_DIR)/hopper $(addprefix $(TO)/,lib/hopper share/hopper share/doc/hopper-node share/doc/hopper-admin)

# $(call package,folder,command): debhelper writes all over its tree, so it gets a copy.
define package
	rm -rf $1/source $1/hopper[-_]* && mkdir -p $1/source
	tar -c --exclude=__pycache__ --exclude='*.egg-info' $(SOURCES) | tar -x -C $1/source
	cd $1/source && env -u MAKEFLAGS -u MAKELEVEL $2 --build=binary --no-sign
	rm -rf $1/source
endef

deb: deb-native $(if $(and $(DEBIAN_SUITE),$(filter x86_64,$(shell uname -m))),deb-arm64)
	@find build/deb -name '*.deb' | sort

deb-native:
	@scripts/install-packages build deb
	$(call package,build/deb,dpkg-buildpackage)

# dpkg would look for the build dependencies among its own arm64 packages.
deb-arm64: $(SYSROOT)/DEBIAN/shlibs
	@scripts/install-packages build deb cross
	$(call package,build/deb/arm64,SYSROOT=$(abspath $(SYSROOT)) DEB_BUILD_OPTIONS=nocheck \
		dpkg-buildpackage --host-arch=arm64 --no-check-builddeps)

$(SYSROOT)/DEBIAN/shlibs: packaging/make-sysroot
	@test -n "$(DEBIAN_SUITE)" || { echo "Cross-building needs Debian: run 'make deb' on an arm64 machine"; exit 1; }
	@$< $(DEBIAN_SUITE) arm64 $(SYSROOT)

# The last release's packages, built by its own Makefile.
build/released-deb:
	rm -rf $@.new && mkdir -p $@.new && git archive $(RELEASED_COMMIT) | tar -xC $@.new
	$(MAKE) -C $@.new deb
	mv $@.new/build/deb $@ && rm -rf $@.new
