// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The running kernel, its module, and the kernel that will be booted next. */
#include <bpf/libbpf.h>
#include <glob.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "datapath/bpf/kernel.h"
#include "hopperctl/doctor/capture.h"
#include "hopperctl/doctor/doctor.h"

#define LOADED "/sys/module/hopper"
#define SECURE_BOOT "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
#define SIGNATURE_END "~Module signature appended~\n"
#define VERMAGIC "\0vermagic="
#define RELOAD "reboot, at a time when this node may be down"

enum { OLDEST_MAJOR = 6, OLDEST_MINOR = 1, EFI_VALUE_AT = 4 };

struct module_file {
	const char *path; /* null if modprobe would find none */
	const char *built_for; /* null if it cannot be read */
	bool is_signed;
	bool differs; /* from the one that is loaded */
};

static const char *running_release(void)
{
	static struct utsname names;

	uname(&names);
	return names.release;
}

static bool exists(const char *path)
{
	return !access(path, F_OK);
}

static bool file_has(const char *path, const char *text)
{
	char *contents = capture_file(path, NULL);
	bool found = contents && strstr(contents, text);

	free(contents);
	return found;
}

/* Linux's driver for a TV card is hopper.ko too. It lies under kernel/, and does not taint as out of tree. */
static bool is_namesake_loaded(void)
{
	return exists(LOADED "/taint") && !file_has(LOADED "/taint", "O");
}

static bool is_loaded(void)
{
	return exists(LOADED) && !is_namesake_loaded();
}

static const char *listed_module(const char *release)
{
	char *list = capture_file(text_of("/lib/modules/%s/modules.dep", release), NULL), *rest = list, *line;
	const char *path = NULL;

	while (!path && (line = strsep(&rest, "\n"))) {
		line[strcspn(line, ":")] = 0;
		if (!strncmp(basename(line), "hopper.ko", strlen("hopper.ko")) &&
		    strncmp(line, "kernel/", strlen("kernel/")))
			path = text_of("/lib/modules/%s/%s", release, line);
	}
	free(list);
	return path && exists(path) ? path : NULL;
}

static char *unpack(const char *path, size_t *len)
{
	const char *suffix = strrchr(path, '.');
	const char *program = !strcmp(suffix, ".xz") ? "xz" : !strcmp(suffix, ".zst") ? "zstd" : "gzip";

	if (!strcmp(suffix, ".ko"))
		return capture_file(path, len);
	return capture_output((const char *[]){ program, "-dc", path, NULL }, len);
}

static struct module_file find_module(const char *release)
{
	struct module_file found = { .path = listed_module(release) };
	size_t len, note_len, end_len = strlen(SIGNATURE_END);
	char *bytes = found.path ? unpack(found.path, &len) : NULL, *note;
	const char *magic;

	if (!bytes)
		return found;
	magic = memmem(bytes, len, VERMAGIC, sizeof(VERMAGIC) - 1);
	magic = magic ? magic + sizeof(VERMAGIC) - 1 : "nothing";
	found.built_for = text_of("%.*s", (int)strcspn(magic, " "), magic);
	found.is_signed = len > end_len && !memcmp(bytes + len - end_len, SIGNATURE_END, end_len);
	note = capture_file(LOADED "/notes/.note.gnu.build-id", &note_len);
	found.differs = note && !memmem(bytes, len, note, note_len);
	free(note);
	free(bytes);
	return found;
}

static bool is_for_another(const struct module_file *file, const char *release)
{
	return file->built_for && strcmp(file->built_for, release);
}

static const char *build_command(const char *release)
{
	return text_of(
		"apt install linux-headers-%s && %s%s", release,
		exists("/var/lib/dkms/hopper") ? "dkms autoinstall -k " : "make module install KERNEL=", release);
}

/* Why the kernel takes only signed modules, or null. */
static const char *signing_demand(void)
{
	size_t len;
	char *variable = capture_file(SECURE_BOOT, &len);
	bool secure = variable && len > EFI_VALUE_AT && variable[EFI_VALUE_AT];

	free(variable);
	if (secure)
		return "Secure Boot is on";
	if (file_has("/sys/kernel/security/lockdown", "[integrity]") ||
	    file_has("/sys/kernel/security/lockdown", "[confidentiality]"))
		return "the kernel is locked down";
	return file_has("/sys/module/module/parameters/sig_enforce", "Y") ? "module.sig_enforce is on" : NULL;
}

void check_kernel(struct exam *exam)
{
	const char *release = running_release(),
		   *fix = "apt install linux-image-$(dpkg --print-architecture) && reboot";
	unsigned int major = 0, minor = 0;
	struct statfs pins;

	sscanf(release, "%u.%u", &major, &minor);
	if (major < OLDEST_MAJOR || (major == OLDEST_MAJOR && minor < OLDEST_MINOR))
		finding(exam, PROBLEM, fix, "Linux %s is older than %d.%d", release, OLDEST_MAJOR, OLDEST_MINOR);
	libbpf_set_print(NULL);
	if (libbpf_probe_bpf_prog_type(BPF_PROG_TYPE_XDP, NULL) != 1)
		finding(exam, exam->node.host.has_keys && !exam->node.forwards ? WARNING : PROBLEM, fix,
			"the kernel takes no XDP program from us: it lacks BPF, or this is a container");
	else if (file_has("/proc/sys/net/core/bpf_jit_enable", "0"))
		finding(exam, WARNING, "sysctl -w net.core.bpf_jit_enable=1",
			"the JIT is off, so BPF programs that are loaded now run many times slower");
	if ((statfs("/sys/fs/bpf", &pins) || (u32)pins.f_type != BPF_FS_MAGIC) &&
	    !(exists("/sys/fs/bpf") && file_has("/proc/filesystems", "\tbpf\n")))
		finding(exam, exam->node.host.has_keys && !exam->node.forwards ? WARNING : PROBLEM, fix,
			"no BPF file system can be mounted at /sys/fs/bpf, where a forwarder keeps its keys");
	if (nothing_found(exam))
		finding(exam, OK, NULL, "Linux %s%s, with BPF%s and a BPF file system%s", release,
			kernel_is_real_time() ? " (real-time)" : "", kernel_has_btf() ? ", BTF" : "",
			kernel_takes_kfuncs() ? "" : "; it takes only the portable objects");
}

static void check_loaded_module(struct exam *exam, const struct module_file *file)
{
	const struct node *node = &exam->node;
	bool has_btf = exists("/sys/kernel/btf/hopper");
	bool is_portable = node->host.backend == &bpf_backend && strcmp(node->host.drivers, "tuned");

	for (u32 i = 0; i < node->xdp.interface_count; i++)
		is_portable |= !node->xdp.interfaces[i].tuned;
	if (!file->path)
		finding(exam, WARNING, build_command(running_release()),
			"it is loaded but not installed, so it will be missing after a reboot");
	else if (file->differs)
		finding(exam, WARNING, RELOAD, "the one that is loaded is another build than %s", file->path);
	/* Nothing about the module would change that. */
	if (!kernel_takes_kfuncs())
		has_btf = false;
	else if (!has_btf && (is_portable || !exam->summary))
		finding(exam, WARNING, "install dwarves and a linux-kbuild package from 6.12 on, and build it again",
			"it has no BTF, so BPF programs keep to their slower portable crypto");
	else if (is_portable)
		finding(exam, WARNING, "systemctl restart hopperd",
			"it was loaded after the BPF programs, which keep to their slower portable crypto");
	if (nothing_found(exam))
		finding(exam, OK, NULL, "loaded from %s%s", file->path, has_btf ? ", with BTF" : "");
}

void check_module(struct exam *exam)
{
	const char *release = running_release();
	struct module_file file = find_module(release);
	const char *meanwhile = !exam->summary ? "a host would tag in BPF, and a router use portable crypto" :
				exam->node.host.backend == &bpf_backend ?
						 "this node tags in BPF, with portable crypto" :
						 "the verifier uses portable crypto";

	if (is_for_another(&file, release))
		finding(exam, PROBLEM, build_command(release), "%s was built for %s, not for %s", file.path,
			file.built_for, release);
	else if (is_namesake_loaded())
		finding(exam, WARNING,
			text_of("rmmod hopper && %s", file.path ? "modprobe hopper" : build_command(release)),
			"the hopper that is loaded is Linux's driver for a TV card: %s", meanwhile);
	else if (is_loaded())
		check_loaded_module(exam, &file);
	else if (file.path && exam->summary)
		finding(exam, WARNING, "modprobe hopper && systemctl restart hopperd", "installed but not loaded: %s",
			meanwhile);
	else if (file.path)
		finding(exam, OK, NULL, "installed as %s, and not loaded yet", file.path);
	else if (exam->summary)
		finding(exam, OK, NULL, "not installed: %s", meanwhile);
	else
		finding(exam, WARNING, build_command(release), "not installed: %s", meanwhile);
}

void check_secure_boot(struct exam *exam)
{
	struct module_file file = find_module(running_release());
	const char *demand = signing_demand();

	if (!demand)
		finding(exam, OK, NULL, "the kernel does not ask for signed modules");
	else if (!file.path)
		finding(exam, OK, NULL, "%s, and no module is installed: the BPF programs need no signature", demand);
	else if (is_loaded() && !file.differs)
		finding(exam, OK, NULL, "%s, and the kernel has taken the module", demand);
	else if (file.built_for && !file.is_signed)
		finding(exam, exam->node.host.backend == &bpf_backend || exam->node.forwards ? WARNING : PROBLEM,
			"sign it, as DKMS does, and enrol the key: mokutil --import /var/lib/dkms/mok.pub && reboot",
			"%s and %s is unsigned, so it cannot be loaded; without it, a host tags in BPF", demand,
			file.path);
	else
		finding(exam, WARNING, "modprobe hopper || mokutil --import /var/lib/dkms/mok.pub",
			"%s, so %s loads only if the key that signed it is enrolled", demand, file.path);
}

/* Boot loaders take the highest version. A folder without kernel/ is what headers or a removed kernel have left. */
static const char *newest_release(void)
{
	static const char *const places[][2] = { { "/boot/vmlinuz-", "" }, { "/lib/modules/", "/kernel" } };
	const char *newest = running_release();

	for (int i = 0; i < 2; i++) {
		const char *before = places[i][0], *after = places[i][1];
		glob_t found = {};

		glob(text_of("%s[0-9]*%s", before, after), 0, NULL, &found);
		for (size_t at = 0; at < found.gl_pathc; at++) {
			const char *name = found.gl_pathv[at] + strlen(before);
			const char *release = text_of("%.*s", (int)(strlen(name) - strlen(after)), name);

			if (strverscmp(release, newest) > 0 && !strstr(release, ".old") && !strstr(release, ".dpkg-"))
				newest = release;
		}
		globfree(&found);
	}
	return newest;
}

void check_next_kernel(struct exam *exam)
{
	const struct host *host = &exam->node.host;
	const char *next = newest_release(), *demand = signing_demand();
	enum grade grade = host->has_keys && host->backend == &module_backend ? PROBLEM : WARNING;
	const char *then = grade == PROBLEM ? "this host would fall back on BPF" : "this node would do without";
	struct module_file file = find_module(next);

	if (!strcmp(next, running_release()))
		finding(exam, OK, NULL, "no newer kernel is installed");
	else if (!file.path && !is_loaded() && !listed_module(running_release()))
		finding(exam, OK, NULL, "Linux %s is installed, and has no module, like the running one", next);
	else if (!file.path || is_for_another(&file, next))
		finding(exam, grade, build_command(next), "Linux %s is installed and has no module: after a reboot %s",
			next, then);
	else if (demand && file.built_for && !file.is_signed)
		finding(exam, grade, "sign it with the key that is enrolled",
			"%s and %s is unsigned: after a reboot %s", demand, file.path, then);
	else
		finding(exam, OK, NULL, "Linux %s is installed, and has its module", next);
}
