"""Starting a machine: fresh namespaces on this kernel, or one of Debian's kernels under QEMU."""

import contextlib
import lzma
import shlex
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lab import PATH, ROOT
from lab.machine import Machine, Node

_AGENT = ["/usr/bin/env", "-i", f"PATH={PATH}", f"PYTHONPATH={ROOT}/scripts", "/usr/bin/python3", "-BS", "-c"]
_AGENT += ["from lab.agent import serve; serve()"]
_BOOT_MODULES = ["virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay"]


class _Board(NamedTuple):
    emulator: str
    options: str


_BOARDS = {
    # QEMU is slow at five levels of page tables, at `rep movsb` and at saving wide registers.
    # ACPI takes seconds to route an IRQ. On a busy machine, the kernel's checks of its clocks fail: it then panics,
    # or falls back on a slow clock.
    "amd64": _Board(
        "qemu-system-x86_64 -cpu max,la57=off,erms=off,fsrm=off,xsave=off,avx=off,avx2=off",
        "console=ttyS0 acpi=noirq no_timer_check tsc=reliable",
    ),
    "arm64": _Board("qemu-system-aarch64 -machine virt -cpu cortex-a72", "console=ttyAMA0"),
    # Debian's kernel cannot reach a PCI bus above 4 GB.
    "armhf": _Board("qemu-system-arm -machine virt,highmem=off -cpu cortex-a15", "console=ttyAMA0"),
}
# With a thread for each CPU, QEMU 7.2 can run a stale translation of code that the kernel has patched, which then dies
# of an `int3`. So a guest's CPUs take turns.
_ACCELERATOR = "tcg,thread=single"
# At random addresses, each program's code would be translated anew at every start.
_OPTIONS = "loglevel=5 panic=-1 oops=panic mitigations=off cryptomgr.notests norandmaps"

# Any oops, warning or damaged allocation ends the guest, and with it the test.
# The caches that are left out hold only processes' memory maps and files, and take most of the time to start a program.
DEBUG = "panic_on_warn=1 slub_debug=FZP;-,names_cache,vm_area_struct,vma_lock,anon_vma*,maple_node,dentry,filp"


@contextlib.contextmanager
def native() -> Iterator[Machine]:
    """This kernel, with no network but what the caller makes. Needs root."""
    ours, theirs = socket.socketpair()
    with theirs:
        agent = subprocess.Popen(
            ["unshare", "--net", "--mount", *_AGENT], stdin=theirs.fileno(), stdout=theirs.fileno()
        )
    with agent, ours, contextlib.closing(Machine(ours, lambda: "")) as machine:
        yield machine


def architecture_of(series: str) -> str:
    """Debian's name for it."""
    return next((name for name in _BOARDS if series.startswith(name)), "amd64")


def _replacements(tree: Path) -> dict[Path, Path]:
    """The folders of this machine in whose place a guest sees others."""
    folders = {}
    if (architecture := architecture_of(tree.name)) != "amd64":
        foreign = Path(ROOT, "build", architecture)
        folders[Path("/usr")] = foreign / "root/usr"
        folders |= {Path(ROOT, name): foreign / name for name in ("build/bin", "build/tests")}
    return folders | {Path("/usr/lib/modules"): tree / "lib/modules"}


def _make_initramfs(tree: Path, folder: Path) -> Path:
    replacements = _replacements(tree)
    contents = folder / "initramfs"
    (contents / "bin").mkdir(parents=True)
    (contents / "modules").mkdir()
    shutil.copy(replacements.get(Path("/usr"), Path("/")) / "bin/busybox", contents / "bin")
    shutil.copyfile(Path(__file__).with_name("guest-init"), contents / "init")
    (contents / "init").chmod(0o755)
    (contents / "replacements").write_text("".join(f"{old}\n{new}\n" for old, new in replacements.items()))
    (contents / "agent").write_text(shlex.join(_AGENT))

    release = (tree / "release").read_text().strip()
    query = ["/sbin/modprobe", "-d", str(tree), "-S", release, "--show-depends", "-a", *_BOOT_MODULES]
    steps = [line.split() for line in subprocess.check_output(query, text=True).splitlines()]
    for place, path in enumerate(dict.fromkeys(Path(step[1]) for step in steps if step[0] == "insmod")):
        module = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        (contents / f"modules/{place:02}.ko").write_bytes(module)
    subprocess.run("find . | cpio --quiet -o -H newc -R 0:0 >../initrd", shell=True, cwd=contents, check=True)
    return folder / "initrd"


@contextlib.contextmanager
def guest(
    series: str,
    *,
    cpus: int = 1,
    options: str = "",
    qemu: Sequence[str] = (),
    beside: Node | None = None,
    taps: Sequence[str] = (),
) -> Iterator[Machine]:
    """A kernel from build/kernels, emulated. Its writes to the root stay in its memory.

    Its only network cards, eth0 and up, lead to the TAP devices `taps` of the native node `beside`.
    """
    tree = Path(ROOT, "build/kernels", series)
    board = _BOARDS[architecture_of(series)]
    ours, theirs = socket.socketpair()
    with tempfile.TemporaryDirectory() as name, ours:
        console = Path(name, "console")
        command = shlex.split(
            f"{board.emulator} -nodefaults -display none -no-reboot -accel {_ACCELERATOR} -m 1536"
            " -virtfs local,path=/,mount_tag=outer,security_model=none,readonly=on,multidevs=remap"
            f" -chardev socket,id=agent,fd={theirs.fileno()} -device virtio-serial -device virtserialport,chardev=agent"
        )
        command += ["-smp", str(cpus), "-serial", f"file:{console}", "-kernel", str(tree / "vmlinuz"), *qemu]
        command += [
            "-initrd",
            str(_make_initramfs(tree, Path(name))),
            "-append",
            f"{board.options} {_OPTIONS} {options}",
        ]
        for tap in taps:
            command += ["-netdev", f"tap,id={tap},ifname={tap},script=no,downscript=no"]
            command += ["-device", f"virtio-net-pci,netdev={tap},romfile="]
        if beside:
            command = ["nsenter", f"--net={beside.namespace}", *command]
        with theirs:
            emulator = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        try:
            with contextlib.closing(Machine(ours, lambda: console.read_text(errors="replace"))) as machine:
                if taps:
                    machine.root.run("modprobe virtio_net")
                yield machine
        finally:
            emulator.kill()
            emulator.wait()
