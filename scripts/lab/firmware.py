"""A finished firmware image, running on a node's TAP devices: native_sim's zephyr.exe, or mps2/an385's zephyr.elf."""

import base64
import contextlib
import os
import re
import select
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from lab.machine import Node

NATIVE, QEMU = "native_sim", "mps2/an385"
PROMPT = "uart:~$ "

_ARM = 40
# The shell breaks a longer line as it echoes it.
_ECHOED_WHOLE = 60
# The sensor's board overlays put the settings and the flashed file here on both boards.
_STORAGE, _FLASHED, _FLASH_END = 0x100000, 0x110000, 0x114000
_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\r")


def board_of(image: Path) -> str:
    with image.open("rb") as file:
        header = file.read(20)
    if not header.startswith(b"\x7fELF"):
        raise ValueError(f"{image} is no ELF file; give zephyr.exe of {NATIVE} or zephyr.elf of {QEMU}")
    return QEMU if header[18] == _ARM else NATIVE


class Firmware:
    """Its ports are the node's zeth0 and, on native_sim, zeth1. Its flash is a file that outlives it.

    `ready` is what the application says once it runs. None stands for one of Zephyr's samples, which only has a shell.
    """

    def __init__(
        self,
        image: Path,
        node: Node,
        folder: Path,
        qemu: Sequence[str] = (),
        ready: str | None = "The sensor is running",
    ) -> None:
        self.board, self.log, self._ready = board_of(image), "", ready or PROMPT
        self._listens = False
        self._flash = folder / "flash"
        self._flash.write_bytes(b"\xff" * (2 << 20 if self.board == NATIVE else 16 << 20))
        self._process: subprocess.Popen[bytes] | None = None
        self._command = ["nsenter", f"--net={node.namespace}"]
        if self.board == NATIVE:
            self._command += [str(image), f"--flash={self._flash}"]
            self._command += [] if ready else ["--rt", "--uart_stdinout", "--eth-if=zeth0"]
        else:
            self._command += ["qemu-system-arm", "-nodefaults", "-display", "none", "-serial", "stdio"]
            self._command += ["-machine", "mps2-an385,memory-backend=psram", "-kernel", str(image), *qemu]
            self._command += ["-object", f"memory-backend-file,id=psram,size=16M,share=on,mem-path={self._flash}"]
            self._command += ["-nic", "tap,model=lan9118,ifname=zeth0,script=no,downscript=no"]
        node.ip(*(f"tuntap add dev zeth{port} mode tap\nlink set dev zeth{port} up" for port in (0, 1)))

    def power_on(self) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, bufsize=0)
        self._listens = False
        self._read_until(self._ready)

    def cut_power(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
        self._process = None

    def reboot(self) -> None:
        self.cut_power()
        self.power_on()

    def flash(self, file: bytes) -> None:
        """With the power off."""
        with self._flash.open("r+b") as flash:
            flash.seek(_FLASHED)
            flash.write(file.ljust(_FLASH_END - _FLASHED, b"\xff"))

    def damage(self, stored: bytes, at: int) -> None:
        """With the power off, flips a bit in every copy of these bytes in the flash."""
        damaged = stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :]
        self._flash.write_bytes(self._flash.read_bytes().replace(stored, damaged))

    def flash_contents(self) -> bytes:
        return self._flash.read_bytes()[_STORAGE:_FLASH_END]

    def shell(self, command: str) -> str:
        self._type(f"{command}\r")
        self._read_until(command[:_ECHOED_WHOLE])
        self._type("kernel version\r")
        return self._read_until("Zephyr version")

    def paste(self, file: bytes, options: str = "") -> str:
        """Gives the device's answer."""
        self._type(f"hopper enrol {options}\r")
        self._read_until("cancels.\n")
        self._type(base64.encodebytes(file).decode().replace("\n", "\r") + "\r")
        return (
            self._read_until(r"(?m)^(uart:~\$ )*(loaded|refused.*)\n", pattern=True)
            .splitlines()[-1]
            .replace(PROMPT, "")
        )

    def numbers(self, command: str = "hopper counters") -> dict[str, int]:
        return {
            name: int(count) for name, count in re.findall(r"(?m)^([a-z][a-z0-9_ ()]*): (\d+)", self.shell(command))
        }

    def mac(self) -> str:
        return str(re.findall(r"Link addr : ([0-9A-F:]{17})", self.shell("net iface 1"))[0]).lower()

    def buffers_in_use(self) -> int:
        pools = re.findall(r"(?m)^0x\w+\s+(\d+)\s+(\d+)\s.*[RT]X", self.shell("net mem"))
        if len(pools) < 4:
            raise RuntimeError("the image does not show its pools: build it with CONFIG_NET_BUF_POOL_USAGE")
        return sum(int(total) - int(free) for total, free in pools)

    def _type(self, text: str) -> None:
        assert self._process and self._process.stdin
        # The shell discards what comes while it starts, even after its first prompt.
        for _ in range(0 if self._listens else 30):
            self._process.stdin.write(b"\rkernel version\r")
            with contextlib.suppress(RuntimeError):
                self._listens = bool(self._read_until("Zephyr version", patience=1))
                break
        self._process.stdin.write(text.encode())

    def _read_until(self, wanted: str, pattern: bool = False, patience: float = 30) -> str:
        """A byte at a time, so that what follows stays in the pipe."""
        assert self._process and self._process.stdout
        raw, deadline, output = b"", time.monotonic() + patience, self._process.stdout
        while True:
            ready = select.select([output], [], [], max(deadline - time.monotonic(), 0))[0]
            byte = os.read(output.fileno(), 1) if ready else b""
            raw += byte
            if byte and not (byte == b"\n" or byte == wanted[-1:].encode()):
                continue
            text = _ESCAPES.sub("", raw.decode(errors="replace"))
            if not byte:
                raise RuntimeError(f"the firmware never said {wanted!r}:\n{(self.log + text)[-4000:]}")
            if re.search(wanted if pattern else re.escape(wanted), text):
                self.log += text
                return text
