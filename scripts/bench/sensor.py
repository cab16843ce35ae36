"""The sensor under QEMU, across a switch from a host that runs Mosquitto."""

import contextlib
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from lab.domain import Domain
from lab.firmware import Firmware
from lab.machine import Machine, wait_until

# An instruction then takes a nanosecond, and the board's clock runs at 25 MHz.
COUNT_INSTRUCTIONS, INSTRUCTIONS_PER_CYCLE = ("-icount", "shift=0"), 40
SENSOR, BROKER, COMMANDS = "10.0.1.31", "10.0.1.10", 4000
TLS_KEY = b"0123456789abcdef"
POLICY = f"""\
version: 1
domain: bench
legacy: [arp]
hosts:
  broker: {{addresses: {BROKER}}}
  sensor: {{addresses: {SENSOR}}}
flows:
  - {{from: sensor, to: broker, services: [tcp/1883], encrypt: ENCRYPT}}
  - {{from: broker, to: sensor, services: [udp/{COMMANDS}], encrypt: ENCRYPT}}
"""
MOSQUITTO = """\
user root
log_type all
allow_anonymous true
psk_file /var/lib/keys
listener 1883
listener 8883
psk_hint bench
"""


class Bench:
    """A sensor that is connected to its broker, and sends nothing of its own accord."""

    def __init__(self, machine: Machine, folder: Path, image: Path, crypto: str | None, encrypt: bool) -> None:
        cables, self.broker = machine.node("cables"), machine.node("broker")
        for node in (cables, self.broker):
            node.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1")
        self.device = Firmware(image, cables, folder, COUNT_INSTRUCTIONS)
        cables.ip("link add name switch up type bridge mcast_snooping 0", "link set dev zeth0 master switch")
        cables.connect("uplink", self.broker, "eth0", "master switch")
        self.broker.ip(f"address add {BROKER}/24 dev eth0", "link set dev lo up")
        self.broker.run("ethtool -K eth0 tx off")
        if crypto:
            domain = Domain(folder, f"{POLICY}crypto: {crypto}".replace("ENCRYPT", str(encrypt).lower()))
            self.broker.load(domain.bundle("broker"))
            self.device.flash(domain.bundle("sensor"))
        self.broker.write("/var/lib/keys", f"sensor:{TLS_KEY.hex()}\n".encode())
        self.broker.write("/var/lib/mosquitto.conf", MOSQUITTO.encode())
        self._mosquitto = self.broker.start("mosquitto -c /var/lib/mosquitto.conf", ready="running")
        self.wire, self.asking = cables.tap("zeth0"), self.broker.socket(BROKER)
        self.name = ""

    def start(self) -> None:
        self.device.power_on()
        self.await_log("Sending SUBACK", 1)
        self.name = re.findall(r"Sending SUBACK to (\w+)", self.broker.output_of(self._mosquitto))[0]
        self.command("interval 0")
        time.sleep(1.5)

    def logged(self, words: str) -> int:
        return self.broker.output_of(self._mosquitto).count(words)

    def await_log(self, words: str, times: int) -> None:
        if not wait_until(lambda: self.logged(words) >= times, 30):
            log = self.broker.output_of(self._mosquitto)[-2000:]
            raise RuntimeError(f"the broker never said {words!r}; is the image of this kind?\n{log}")

    def command(self, text: str) -> None:
        answers = self.logged("/answer")
        self.broker.run(f"mosquitto_pub -h 127.0.0.1 -t sensors/{self.name}/command -m '{text}'")
        self.await_log("/answer", answers + 1)

    def echo(self, size: int, times: int) -> None:
        message = b"echo".ljust(size)
        for _ in range(times):
            self.asking.sendto(message, (SENSOR, COMMANDS))
            if self.asking.receive_all(1) != [message]:
                raise RuntimeError("the sensor did not echo")
            # Or the next frame's interrupt would be charged to the end of this one's sending.
            time.sleep(0.005)

    def publish(self, times: int) -> None:
        """At least so many, and far enough apart that each is acknowledged alone."""
        wanted = self.logged("/reading") + times
        self.command("interval 100")
        self.await_log("/reading", wanted)
        self.command("interval 0")

    def reconnect(self) -> None:
        """The broker closes the connection of a client whose name another takes."""
        wanted = self.logged("Sending SUBACK") + 1
        self.broker.run(f"mosquitto_pub -h 127.0.0.1 -i {self.name} -t other -n")
        self.await_log("Sending SUBACK", wanted)

    def cycles(self) -> int:
        """Of every thread but the idle one and the shell, which answers this."""
        threads = re.findall(
            r"(?ms)^[ *]0x\w+ (\S+).*?execution cycles: (\d+)", self.device.shell("kernel thread list")
        )
        if not threads:
            raise RuntimeError("the image does not show its threads' cycles: build it with mqtt.conf")
        return sum(int(cycles) for name, cycles in threads if name not in ("idle", "shell_uart"))

    def cost(self, action: Callable[[], None]) -> tuple[int, int, int, int]:
        """Readings published, frames, their bytes, and instructions."""
        cycles, readings = self.cycles(), self.logged("/reading")
        self.wire.receive_all()
        action()
        time.sleep(0.5)
        frames = [frame for frame in self.wire.receive_all() if frame[12:14] == b"\x08\x00"]
        instructions = (self.cycles() - cycles) * INSTRUCTIONS_PER_CYCLE
        return self.logged("/reading") - readings, len(frames), sum(map(len, frames)), instructions


@contextlib.contextmanager
def running(machine: Machine, image: Path, crypto: str | None, encrypt: bool = False) -> Iterator[Bench]:
    with machine.scope(), tempfile.TemporaryDirectory() as folder:
        bench = Bench(machine, Path(folder), image, crypto, encrypt)
        try:
            bench.start()
            yield bench
        finally:
            bench.device.cut_power()
