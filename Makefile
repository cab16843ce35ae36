# make            hopper, hopperd, hopperctl and the XDP object, in build/
# make module     hopper.ko for the running kernel, or for KERNEL=release
# make install    both, with units, man pages and completion, under DESTDIR and PREFIX; also install-node, uninstall
# make deb        Debian packages, in build/deb
# make deps       install the Debian packages that building needs
# make demo       the hydro plant in a QEMU guest
# make test       what CI tests; PYTEST='-k name' picks some
# make test-long  the slowest tests, which CI leaves out
# make test-firmware HOPPER_FIRMWARE=image
# make test-packages  the packages, in guests made with debootstrap
# make test-upgrade  an upgrade from the last release, with its module in a guest too
# make test-plant  a whole plant of real programs, from a capture to enforce
# make test-debug the module's tests on a kernel with KASAN, UBSAN, lockdep and kmemleak
# make test-platforms  the datapath's tests on the newest kernel, with real-time priorities, and on ARM
# make test-mutants  takes each check out in turn, and expects a test to fail
# make soak       traffic, forgeries, rekeys and restarts, for DURATION seconds
# make fuzz       every fuzzer, side by side, for DURATION seconds
# make bench      the benchmarks, into build/bench/results; BENCH=--help has options
# make lint       the linters; make format mends the layout
# make menuconfig the options in Kconfig

CLANG ?= clang-19
CLANG_FORMAT ?= clang-format-19
ARM_CC ?= arm-none-eabi-gcc
PYTHON ?= /usr/bin/python3
CFLAGS ?= -O2 -g -D_FORTIFY_SOURCE=2 -fstack-protector-strong
DURATION ?= 3600
PREFIX ?= /usr/local
KERNEL ?= $(shell uname -r)
export PATH := $(PATH):/usr/sbin:/sbin

RELEASE := $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' userspace/admin/hopper/__init__.py)
SERIES := 6.1 6.12
# Debian 13's kernels, which need its compilers.
NEWER := newest rt rt-6.12 arm64 armhf
TOOLS := build/tools/unpacked
TOOLS_PATH := $(abspath build/tools/usr/bin):$(PATH)
# What `make test-platforms` runs: the tests with its marker, and the datapath's tests on each of these kernels.
PLATFORMS ?= marked rt arm64 newest armhf
# Release 0.1.0, from which the tests upgrade.
RELEASED_COMMIT := e218e4c3bd0085d01e36616bd96bb6c95f7af4df
VENV := build/venv
CONFIG := build/include/hopper_config.h
COMMON := $(wildcard common/*.[ch] common/*/*) $(CONFIG)
C_OPTIONS := -std=gnu11 -Wall -Wextra -Werror=switch -fno-strict-aliasing -Icommon -Ibpf -Ibuild/include
NODE_OPTIONS := $(C_OPTIONS) -D_GNU_SOURCE -Iuserspace/node
BPF_OPTIONS = $(C_OPTIONS) -target bpf -mcpu=v3 -O2 -g -ffreestanding -fdebug-prefix-map=$(CURDIR)=. \
	-I/usr/include/$(shell $(CC) -print-multiarch)
OBJECTS := $(patsubst %,build/bpf/%.bpf.o,hopper endpoint hopper-portable endpoint-portable relay)
FORMATS := common/bundle.c common/channel/keep.c common/channel/enrolment.c
CHANNEL := common/channel/channel.c common/channel/client.c common/channel/report.c userspace/node/base/sodium.c
TAGGING := common/message.c userspace/node/base/nettle.c
JOINING := $(wildcard common/join/*.c)
# Each program takes from the library only what it calls.
NODE_LIBRARY := $(wildcard common/*.c common/*/*.c $(patsubst %,userspace/node/%/*.c,base links joining datapath datapath/*))
HOPPERD := $(wildcard userspace/node/hopperd/*.c)
HOPPERCTL := $(wildcard userspace/node/hopperctl/*.c userspace/node/hopperctl/*/*.c)
NODE := $(NODE_LIBRARY) $(HOPPERD) $(HOPPERCTL)
BENCH_BPF := $(wildcard scripts/bench/*.bpf.c)
BENCH_C := $(filter-out $(BENCH_BPF),$(wildcard scripts/bench/*.c))
BENCH_PARTS := build/lab/rivals build/bench/bench.so build/bench/nodes build/bench/costs $(BENCH_BPF:scripts/%.c=build/%.o)
C_FILES := $(wildcard $(addsuffix /*.[ch],common common/channel common/join kernel bpf bpf/endpoint userspace/node/* userspace/node/*/* packaging tests/support tests/protocol/core tests/cortex_m tests/firmware/probe tests/fuzz scripts/lab scripts/bench scripts/bench/control))
C_FILES += $(wildcard zephyr-app/*/*.[ch] zephyr-app/*/*/*.[ch])
CORTEX_M := build/tests/cortex-m.elf build/tests/cortex-m-minimal.elf build/tests/cortex-m-sealed.elf
FUZZERS := $(addprefix build/fuzz/,packet packet-coverage message bundle channel join relay netlink)
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: userland-arm64 userland-armhf always all node module deps lab demo test test-long test-firmware test-packages test-upgrade test-plant test-debug test-platforms test-mutants soak fuzz bench lint lint-python lint-c format menuconfig clean
.DELETE_ON_ERROR:
.SECONDARY:

all: node build/bin/hopper
node: build/bin/hopperd build/bin/hopperctl $(OBJECTS)

deps:
	@scripts/install-packages build

# Runs every time, since .config can also go away, but leaves the header alone unless it differs.
$(CONFIG): always
	@$(PYTHON) -c 'import kconfiglib' 2>/dev/null || { echo "The build tools are missing: run 'make deps'"; exit 1; }
	@mkdir -p $(@D)
	@$(PYTHON) -m genconfig --header-path $@

menuconfig:
	$(PYTHON) -m menuconfig

build/objects/%.o: %.c $(CONFIG) Makefile
	@mkdir -p $(@D)
	$(CC) $(NODE_OPTIONS) $(CFLAGS) -MMD -MP -c -o $@ $<

-include $(NODE:%.c=build/objects/%.d)

build/objects/node.a: $(NODE_LIBRARY:%.c=build/objects/%.o)
	rm -f $@ && $(AR) qcs $@ $^

build/bin/hopperctl: $(HOPPERCTL:%.c=build/objects/%.o) build/objects/node.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -lbpf -lmnl -ljansson -lsodium

build/bin/hopperd: $(HOPPERD:%.c=build/objects/%.o) build/objects/node.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -lbpf -lmnl -lsodium -lnettle

build/bpf/%.bpf.o: bpf/%.bpf.c $(wildcard bpf/*.h bpf/*/*) $(COMMON)
	@mkdir -p $(@D)
	$(CLANG) $(BPF_OPTIONS) -c -o $@ $<

build/bpf/%-portable.bpf.o: bpf/%.bpf.c $(wildcard bpf/*.h bpf/*/*) $(COMMON)
	@mkdir -p $(@D)
	$(CLANG) $(BPF_OPTIONS) -DHOPPER_PORTABLE -c -o $@ $<

build/bin/hopper: pyproject.toml
	@echo "Installing the hopper package and what it needs from PyPI into $(VENV)"
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install -q -e .
	@mkdir -p $(@D)
	ln -sf ../venv/bin/hopper $@ && touch $@

$(VENV)/tools: scripts/requirements.txt build/bin/hopper
	@echo "Installing the packages in $< from PyPI into $(VENV)"
	$(VENV)/bin/pip install -q -r $<
	@touch $@

# $(call kbuild,headers,folder,options): Kbuild writes beside its sources, so each kernel gets a folder of links.
define kbuild
	@mkdir -p $2 && find $2 -xtype l -delete && ln -srf kernel/* $(COMMON) $2
	+$(MAKE) -s -C $1 M=$(abspath $2) W=1 $3 modules
endef

module: build/module/$(KERNEL)/hopper.ko

build/module/$(KERNEL)/hopper.ko: $(wildcard kernel/*) $(COMMON)
	@test -d /lib/modules/$(KERNEL)/build || { echo "Install linux-headers-$(KERNEL) first"; exit 1; }
	$(call kbuild,/lib/modules/$(KERNEL)/build,$(@D))
	scripts/add-btf $@ /boot/vmlinuz-$(KERNEL)

include packaging/install.mk

$(TOOLS): scripts/fetch-tools
	@scripts/fetch-tools $(@D)

$(NEWER:%=build/kernels/%/release) $(NEWER:%=build/headers/%/release): | $(TOOLS)
build/headers/%/release: scripts/fetch-kernel
	@scripts/fetch-kernel --headers $* $(@D)

build/kernels/%/release: scripts/fetch-kernel
	@scripts/fetch-kernel $* $(@D)

build/kernels/debug/release build/kernels/plain/release: build/kernels/%/release: $(addprefix scripts/debug-kernel/,build config %)
	@scripts/install-packages debug
	@scripts/debug-kernel/build $* $(@D)

build/headers/%/compiled $(NEWER:%=build/kernels/%/module/hopper.ko): private export PATH := $(TOOLS_PATH)
build/kernels/arm64-6.1/module/hopper.ko: private KBUILD_OPTIONS = CROSS_COMPILE=aarch64-linux-gnu-
build/kernels/debug/module/hopper.ko: private KBUILD_OPTIONS = KCOV_INSTRUMENT=y
build/kernels/%/module/hopper.ko: build/kernels/%/release $(wildcard kernel/*) $(COMMON)
	$(call kbuild,$(<D)/headers,$(@D),$(KBUILD_OPTIONS))
	scripts/add-btf $@ $(<D)/vmlinuz
	install -D -m 644 -t $(<D)/lib/modules/$$(cat $<)/updates $@
	depmod -b $(<D) $$(cat $<)

# Only to see that it compiles, links and has no warning. Debug information would take a third longer.
build/headers/%/compiled: build/headers/%/release $(wildcard kernel/*) $(COMMON)
	$(call kbuild,$(<D)/headers,$(@D)/module,KCFLAGS='-Werror -g0' CONFIG_DEBUG_INFO_BTF_MODULES=)
	@touch $@

build/%/root/unpacked: scripts/fetch-userland
	@scripts/fetch-userland $* $(@D)

# The programs for a guest of another architecture: this Makefile again, in a folder of links.
userland-arm64: TARGET = aarch64-linux-gnu
userland-armhf: TARGET = arm-linux-gnueabihf
userland-arm64 userland-armhf: userland-%: build/%/root/unpacked $(TOOLS)
	@ln -srft build/$* Makefile Kconfig bpf common packaging tests userspace && ln -sf ../../.config build/$*
	@PATH='$(TOOLS_PATH)' $(MAKE) -s -C build/$* build/bin/hopperd build/bin/hopperctl \
		build/tests/no-chance.so CC='$(TARGET)-gcc-14 --sysroot=root -Broot/usr/lib/gcc/$(TARGET)/14'

# Its Python runs in our environment. Without the commit, as in a shallow clone, the tests that need it are skipped.
build/released/build/bin/hopper:
	@if git cat-file -e $(RELEASED_COMMIT) 2>/dev/null; then \
		rm -rf build/released && mkdir -p build/released && git archive $(RELEASED_COMMIT) | tar -xC build/released && \
		$(MAKE) -s -C build/released node && $(PYTHON) -m compileall -q build/released/userspace/admin && \
		printf '#!/bin/sh\nPYTHONPATH=%s exec %s -m hopper "$$@"\n' \
			$(abspath build/released/userspace/admin $(VENV)/bin/python) >$@ && chmod +x $@; \
	fi

build/released/kernel/hopper.ko: build/released/build/bin/hopper build/kernels/6.12/release
	ln -srf build/released/common/* build/released/$(CONFIG) $(@D)
	+$(MAKE) -s -C build/kernels/6.12/headers M=$(abspath $(@D)) modules
	scripts/add-btf $@ build/kernels/6.12/vmlinuz

build/tests/core.so: $(wildcard tests/protocol/core/*.c) $(FORMATS) $(CHANNEL) $(JOINING) $(TAGGING) $(COMMON)
	@mkdir -p $(@D)
	$(CC) $(C_OPTIONS) $(CFLAGS) -fsanitize=undefined -fno-sanitize-recover -shared -fPIC -o $@ \
		$(sort $(filter %.c,$^)) -lnettle -lsodium

build/tests/no-chance.so: tests/support/no_chance.c
	@mkdir -p $(@D)
	$(CC) -Wall -Wextra -Werror $(CFLAGS) -shared -fPIC -o $@ $<

build/tests/cortex-m.elf: OPTIONS = tests/cortex_m/full.h
build/tests/cortex-m-minimal.elf: OPTIONS = tests/cortex_m/minimal.h
build/tests/cortex-m-sealed.elf: OPTIONS = tests/cortex_m/sealed.h
$(CORTEX_M): $(wildcard tests/cortex_m/*.[ch] tests/cortex_m/*.ld zephyr-app/core/*.[ch] zephyr-app/core/*/*) $(COMMON)
	@mkdir -p $(@D)
	$(ARM_CC) -mcpu=cortex-m3 -mthumb -std=gnu11 -Os -g -Wall -Wextra -Werror -fno-strict-aliasing -nostartfiles \
		-ffunction-sections -Wl,--gc-sections --specs=nano.specs \
		-Izephyr-app/core -Icommon -include $(OPTIONS) -T $(filter %.ld,$^) -o $@ \
		$(filter-out common/%,$(filter %.c,$^)) $(FORMATS) common/message.c

# The netlink harness runs under emulation, and only the kernel is under test there.
SANITIZERS = -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
build/fuzz/netlink: SANITIZERS = -fsanitize=fuzzer -fno-sanitize-coverage=inline-8bit-counters,trace-cmp,pc-table
build/fuzz/packet-coverage: SANITIZERS = -fsanitize=fuzzer -fprofile-instr-generate -fcoverage-mapping
build/fuzz/packet build/fuzz/packet-coverage: tests/fuzz/packet.c
build/fuzz/message: tests/fuzz/message.c $(TAGGING) userspace/node/base/sodium.c
build/fuzz/bundle: tests/fuzz/bundle.c $(FORMATS)
build/fuzz/channel build/fuzz/relay: private C_OPTIONS += -Iuserspace/node
build/fuzz/channel: tests/fuzz/channel.c $(CHANNEL) userspace/node/hopperd/datagram.c common/bundle.c $(TAGGING)
build/fuzz/join: tests/fuzz/join.c $(JOINING) common/bundle.c userspace/node/base/sodium.c
build/fuzz/relay: tests/fuzz/relay.c $(addprefix userspace/node/links/,dialler.c registry.c) common/bundle.c
build/fuzz/netlink: tests/fuzz/netlink.c common/bundle.c
$(FUZZERS): tests/fuzz/fuzz.h $(filter %.h,$(COMMON))
	@mkdir -p $(@D)
	$(CLANG) $(C_OPTIONS) -std=gnu23 -Werror -O1 -g $(SANITIZERS) -o $@ $(filter %.c,$^) -lsodium -lnettle -lmnl

build/lab/rivals: scripts/lab/rivals.c
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE -Wall -Wextra -Werror $(CFLAGS) -pthread -o $@ $<

build/bench/bench.so: $(BENCH_C) $(wildcard scripts/bench/*.h kernel/aesni.*) $(COMMON)
	@mkdir -p $(@D)
	$(CC) $(NODE_OPTIONS) -Ikernel -O2 -g -shared -fPIC -Wl,-Bsymbolic -o $@ $(BENCH_C) kernel/aesni.S \
		common/message.c userspace/node/base/sodium.c -lbpf -lcrypto -lsodium

build/bench/nodes: scripts/bench/control/nodes.c $(wildcard userspace/node/hopperd/datagram.*) $(FORMATS) $(TAGGING)
build/bench/costs: $(addprefix scripts/bench/control/,costs.c costs.h kiss.c tls.c)
build/bench/nodes build/bench/costs: scripts/bench/bench.h $(CHANNEL) $(filter %.h,$(COMMON))
	@mkdir -p $(@D)
	$(CC) $(NODE_OPTIONS) $(CFLAGS) -o $@ $(filter %.c,$^) -lsodium -lnettle -lssl -lcrypto

build/bench/%.bpf.o: scripts/bench/%.bpf.c scripts/bench/bench.h $(wildcard bpf/*) $(COMMON)
	@mkdir -p $(@D)
	$(CLANG) $(BPF_OPTIONS) -c -o $@ $<

lab:
	@scripts/install-packages build lab
	@$(MAKE) -s -j$$(nproc) all $(VENV)/tools $(NEEDS)

demo: NEEDS = build/kernels/6.12/module/hopper.ko
demo: lab
	@PYTHONPATH=scripts $(VENV)/bin/python -m demo

test: NEEDS = build/tests/core.so $(CORTEX_M) $(FUZZERS) $(BENCH_PARTS) installable $(SERIES:%=build/kernels/%/module/hopper.ko)
test: NEEDS += build/tests/no-chance.so build/released/build/bin/hopper build/prometheus/unpacked
test: NEEDS += build/kernels/rt/module/hopper.ko $(patsubst %,build/headers/%/compiled,newest arm64 armhf)
test: lab
	$(AS_ROOT) env HOPPER_LONG=$(LONG) $(VENV)/bin/python -B -m pytest -n 2 --dist loadgroup $(PYTEST)

test-long: LONG = 1
test-long: override PYTEST += -m long
test-long: test

test-firmware: lab
	@test -f "$(HOPPER_FIRMWARE)" || { echo "Set HOPPER_FIRMWARE to an image of the sensor: see docs/firmware.md"; exit 1; }
	@$(AS_ROOT) env $(foreach name,$(filter HOPPER_FIRMWARE%,$(.VARIABLES)),$(name)="$(abspath $($(name)))") \
		$(VENV)/bin/python -B -m pytest tests/firmware $(PYTEST)

test-packages: deb build/released-deb $(VENV)/tools
	@scripts/install-packages guests
	$(AS_ROOT) env HOPPER_PACKAGES="$(abspath build/deb)" $(VENV)/bin/python -B -m pytest -xv tests/packages $(PYTEST)

test-upgrade: NEEDS = build/released/kernel/hopper.ko build/kernels/6.12/module/hopper.ko
test-upgrade: lab
	$(AS_ROOT) env HOPPER_RELEASED_MODULE=1 $(VENV)/bin/python -B -m pytest tests/plant/test_upgrade.py $(PYTEST)

# Installed, these packages would start their daemons on this machine.
build/plant/root/unpacked: scripts/debian-apt
	@scripts/debian-apt bookworm $$(dpkg --print-architecture) unpack $(@D) \
		chrony openssh-server snmpd snmptrapd libnetsnmptrapd40 libmariadb3
	@touch $@

# For promtool. Installed, the package would start Prometheus.
build/prometheus/unpacked: scripts/debian-apt
	@scripts/debian-apt bookworm $$(dpkg --print-architecture) unpack $(@D) prometheus
	@touch $@

build/plant/venv/installed: tests/plant/whole/requirements.txt
	@echo "Installing the packages in $< from PyPI into $(@D)"
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	@touch $@

test-plant: NEEDS = build/plant/root/unpacked build/plant/venv/installed
test-plant: lab
	@scripts/install-packages plant
	$(AS_ROOT) env HOPPER_PLANT=1 $(VENV)/bin/python -B -m pytest tests/plant/whole $(PYTEST)

test-debug: NEEDS = build/tests/no-chance.so build/kernels/debug/module/hopper.ko
test-debug: lab
	$(AS_ROOT) env HOPPER_KERNELS=debug $(VENV)/bin/python -B -m pytest -m guest $(PYTEST)

# Two at a time, each in a run of its own, since many tests take only the last of HOPPER_KERNELS.
test-platforms: NEEDS = build/tests/no-chance.so userland-arm64 userland-armhf
test-platforms: NEEDS += $(patsubst %,build/kernels/%/module/hopper.ko,$(SERIES) $(NEWER) arm64-6.1 plain)
test-platforms:
	@scripts/install-packages platforms debug
	@$(MAKE) -s lab NEEDS='$(NEEDS)'
	@$(MAKE) -s -k -j2 --output-sync $(addprefix test-on-,$(PLATFORMS))

test-on-marked:
	$(AS_ROOT) env HOPPER_PLATFORMS=1 $(VENV)/bin/python -B -m pytest -m platforms $(PYTEST)

# Without the tests that also need BPF.
test-on-armhf:
	$(AS_ROOT) env HOPPER_KERNELS=armhf $(VENV)/bin/python -B -m pytest -m guest -k 'not kfuncs and not mere_duplicates' \
		@tests/platforms/module.txt $(PYTEST)

test-on-%:
	$(AS_ROOT) env HOPPER_KERNELS=$* $(VENV)/bin/python -B -m pytest -m guest \
		@tests/platforms/router.txt @tests/platforms/module.txt $(PYTEST)
	$(AS_ROOT) env HOPPER_NATIVE=$* $(VENV)/bin/python -B -m pytest -m 'not guest' \
		@tests/platforms/without-module.txt $(PYTEST)

test-mutants: NEEDS = build/kernels/6.12/release
test-mutants: lab
	$(AS_ROOT) env HOPPER_MUTANTS=1 $(VENV)/bin/python -B -m pytest -vs tests/mutants $(PYTEST)

soak: NEEDS = build/kernels/6.12/module/hopper.ko
soak: lab
	$(AS_ROOT) env HOPPER_SOAK_SECONDS=$(DURATION) $(VENV)/bin/python -B -m pytest -s tests/plant/test_soak.py \
		tests/node/test_meddling_at_random.py tests/host/test_host_edges.py -k 'soak or at_random or scan' $(PYTEST)

fuzz: NEEDS = $(FUZZERS) build/kernels/debug/module/hopper.ko
fuzz: lab
	env HOPPER_FUZZ_SECONDS=$(DURATION) $(VENV)/bin/python -B -m pytest -n 12 --maxschedchunk 1 -rP tests/fuzz $(PYTEST)

bench: NEEDS = $(BENCH_PARTS) build/kernels/6.12/module/hopper.ko
bench: lab
	@scripts/install-packages bench
	$(AS_ROOT) env PYTHONPATH=scripts $(VENV)/bin/python -B -m bench $(BENCH)

lint: NEEDS = build/kernels/6.12/release
lint: lab
	@scripts/install-packages lint
	@$(MAKE) --no-print-directory -j2 --output-sync lint-python lint-c

lint-python:
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	! grep -rnE --include='*.py' '^(from|import) test_' tests
	$(VENV)/bin/lint-imports --no-cache

lint-c:
	$(CLANG_FORMAT) --dry-run -Werror $(C_FILES)
	scripts/lint-includes
	shellcheck .ci/run $$(grep -ls '^#!/bin/.*sh' scripts/* scripts/*/* packaging/* debian/* tests/packages/*)
	$(CC) $(NODE_OPTIONS) -Werror -fsyntax-only -Ikernel $(NODE) \
		packaging/*.c tests/protocol/core/*.c $(BENCH_C) scripts/bench/control/*.c
	$(CLANG) $(BPF_OPTIONS) -Werror -fsyntax-only bpf/*.bpf.c $(BENCH_BPF)
	$(call kbuild,build/kernels/6.12/headers,build/sparse,C=2 CF=-Wsparse-error KCFLAGS=-Werror)

format: $(VENV)/tools
	$(VENV)/bin/ruff format
	$(CLANG_FORMAT) -i $(C_FILES)

clean:
	rm -rf build
