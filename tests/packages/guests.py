"""Disks that hold a clean Debian and some packages, and machines that boot from them."""

import base64
import hashlib
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from lab import ROOT
from lab.boot import _BOARDS

HERE = Path(__file__).parent
WORK = Path(ROOT, "build/packages")
BASE = WORK / "base"
# Seconds. DKMS builds the module in a guest once.
PATIENCE = 1800
STARTED = time.time()

# The tests' only way in. No network reaches it.
_SHELL = """[Service]
ExecStart=/bin/bash -c 'until exec 3<>/dev/virtio-ports/shell; do sleep 1; done; echo up >&3; exec bash <&3 >&3 2>&3'
WorkingDirectory=/root
[Unit]
After=basic.target
[Install]
WantedBy=multi-user.target
"""
# With no recommended packages, a missing dependency shows.
_APT = 'APT::Get::Assume-Yes "true";\nAPT::Install-Recommends "false";\n'
_OPTIONS = (
    f"root=/dev/vda rw {_BOARDS['amd64'].options} panic=-1 net.ifnames=0 mitigations=off cryptomgr.notests norandmaps"
)
# Hardware and services that only take time under emulation.
_OPTIONS += " modprobe.blacklist=floppy,pcspkr,kvm_amd,ata_piix,ata_generic,psmouse,serio_raw,i2c_piix4,button,cfg80211"
_OPTIONS += " quiet fsck.mode=skip systemd.default_timeout_start_sec=300"
_MASKED = "getty.target timers.target systemd-logind e2scrub_reap modprobe@drm modprobe@dm_mod modprobe@fuse"


def in_root(root, command):
    done = subprocess.run(
        [HERE / "in-root", root, "sh", "-ec", f"exec 2>&1; cd /root; {command}"], stdout=subprocess.PIPE, text=True
    )
    assert done.returncode == 0, f"{command}:\n{done.stdout[-4000:]}"
    return done.stdout


@contextmanager
def overlay(lower, folder):
    shutil.rmtree(folder, ignore_errors=True)
    for name in ("upper", "work", "root"):
        (folder / name).mkdir(parents=True)
    options = f"lowerdir={lower},upperdir={folder}/upper,workdir={folder}/work"
    subprocess.run(["mount", "-t", "overlay", "overlay", "-o", options, folder / "root"], check=True)
    try:
        yield folder / "root"
    finally:
        subprocess.run(["umount", folder / "root"], check=True)


def disk(packages, command):
    """The folder of a disk on which `command` has installed from `packages`. It is kept until they change."""
    made = BASE.with_suffix(".done")
    # Debian's newest headers must fit the kernel in it.
    if not made.exists() or STARTED - made.stat().st_mtime > 24 * 3600:
        WORK.mkdir(parents=True, exist_ok=True)
        subprocess.run([HERE / "make-root", BASE], check=True)
    debs = [deb for pattern in re.findall(r"\./(\S+\.deb)", command) for deb in packages.glob(pattern)]
    folder = WORK / "+".join(deb.name.rpartition("_")[0] for deb in debs)
    facts = f"{command} {_SHELL} {_MASKED} {made.stat().st_mtime}".encode()
    digest = hashlib.sha256(b"".join([facts, *(deb.read_bytes() for deb in debs)])).hexdigest()
    if not (folder / digest).exists():
        with overlay(BASE, folder) as root:
            for deb in debs:
                shutil.copy(deb, root / "root")
            (root / "etc/apt/apt.conf.d/unattended").write_text(_APT)
            (root / "etc/systemd/system/shell.service").write_text(_SHELL)
            (folder / "install.log").write_text(in_root(root, f"apt-get update; {command}; apt-get clean"))
            # It would take a guest a minute.
            in_root(root, "apt-cache gencaches")
            for name in ("vmlinuz", "initrd.img"):
                shutil.copy(root / os.readlink(root / name), folder / name)
            in_root(root, f"systemctl enable shell systemd-networkd; systemctl mask {_MASKED}")
            subprocess.run(["/sbin/mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk", "3G"], check=True)
        (folder / digest).touch()
    return folder


class Guest:
    """Its only network cards are the sockets in `cables`, which lead to other guests. It can mount `inbox`."""

    def __init__(self, name, folder, cables):
        self.name, self.folder, self._cables, self._emulator = name, folder, cables, None
        self._disk = folder / f"{name}.qcow2"
        self.console = folder / f"{name}.console"
        self.inbox = folder / f"{name}.inbox"
        shutil.rmtree(self.inbox, ignore_errors=True)
        self.inbox.mkdir()
        create = ["qemu-img", "create", "-qf", "qcow2", "-F", "raw", "-b", folder / "disk", self._disk]
        subprocess.run(create, check=True)

    def start(self):
        ours, theirs = socket.socketpair()
        ours.settimeout(PATIENCE)
        self._socket, self._lines = ours, ours.makefile(errors="replace")
        command = shlex.split(f"{_BOARDS['amd64'].emulator} -nodefaults -display none -no-reboot -accel tcg -m 768")
        command += ["-chardev", f"socket,id=shell,fd={theirs.fileno()}", "-device", "virtio-serial"]
        command += ["-device", "virtserialport,chardev=shell,name=shell", "-serial", f"file:{self.console}"]
        command += ["-kernel", self.folder / "vmlinuz", "-initrd", self.folder / "initrd.img"]
        command += ["-virtfs", f"local,path={self.inbox},mount_tag=inbox,security_model=none,readonly=on"]
        command += ["-append", f"{_OPTIONS} systemd.hostname={self.name}"]
        command += ["-drive", f"file={self._disk},if=virtio,cache=unsafe"]
        for number, (cable, mac) in enumerate(self._cables):
            command += ["-netdev", f"socket,id=net{number},fd={cable.fileno()}"]
            command += ["-device", f"virtio-net-pci,netdev=net{number},mac={mac},romfile="]
        with theirs:
            kept = [theirs.fileno(), *(cable.fileno() for cable, _ in self._cables)]
            self._emulator = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=kept)

    def wait_until_up(self):
        assert self._lines.readline() == "up\n", f"{self.name} did not boot: see {self.console}"

    def shut_down(self):
        self._socket.sendall(b"systemctl start --no-block reboot.target\n")
        self._emulator.wait(PATIENCE)
        self.cut_power()

    def cut_power(self):
        if self._emulator:
            self._emulator.kill()
            self._emulator.wait()
            self._lines.close()
            self._socket.close()

    def attempt(self, command):
        self._socket.sendall(f"bash -ec {shlex.quote(command)} </dev/null; printf '\\n@@ %d\\n' $?\n".encode())
        output = ""
        while not (line := self._lines.readline()).startswith("@@ "):
            assert line, f"{self.name} died in {command}: see {self.console}"
            output += line
        return int(line[3:]), output.strip()

    def run(self, command):
        status, output = self.attempt(command)
        if status:
            log = self.attempt("journalctl -b -n 40 -u 'hopper*'")[1]
            raise AssertionError(f"{self.name}: {command}: status {status}\n{output}\n{log}")
        return output

    def json(self, command):
        return json.loads(self.run(f"{command} --json 2>/dev/null"))

    def read(self, path):
        return base64.b64decode(self.run(f"base64 {path}"))

    def write(self, path, data):
        self.run(f"base64 -d >{path} <<<{base64.b64encode(data).decode()}")
