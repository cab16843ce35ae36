"""What packets and MQTT publishes cost the sensor. docs/firmware-performance.md explains each measurement."""

import argparse
import os
import subprocess
from pathlib import Path

from bench.sensor import COMMANDS, INSTRUCTIONS_PER_CYCLE, SENSOR, running
from lab import boot
from lab.firmware import QEMU, board_of
from lab.machine import Machine

ECHOES, PUBLISHES, PAYLOADS = 300, 100, (16, 1436)
SEALED = "siphash-chacha20"
# Each with whether the flows are encrypted.
SUITES = (("aes-sha256", False), ("speck-blake3", False), (SEALED, False), (SEALED, True))
# The board's overlay keeps it in a RAM of its own.
SIMULATED_FLASH = 80 << 10


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells), "|", flush=True)


def measure_packets(machine: Machine, image: Path) -> None:
    print_row("suite", "MACs", "UDP payload", "sending", "receiving", "difference")
    print("|---|--:|--:|--:|--:|--:|")
    for suite, encrypt in SUITES:
        for macs, mac_bytes in ((1, 8), (10, 2)):
            with running(machine, image, f"{{suite: {suite}, macs: {macs}, mac_bytes: {mac_bytes}}}", encrypt) as bench:
                for size in PAYLOADS:
                    bench.echo(size, 10)
                    before = bench.device.numbers()
                    if "cycles sending" not in before:
                        raise RuntimeError("the image does not count cycles: build it with CONFIG_HOPPER_TIMING")
                    bench.echo(size, ECHOES)
                    after = bench.device.numbers()
                    sending, receiving = (
                        (after[name] - before[name]) * INSTRUCTIONS_PER_CYCLE // ECHOES
                        for name in ("cycles sending", "cycles receiving")
                    )
                    print_row(
                        suite + ", encrypted" * encrypt,
                        macs,
                        size,
                        sending,
                        receiving,
                        f"{100 * (receiving / sending - 1):+.1f} %",
                    )


def flash_and_ram(image: Path) -> tuple[int, int]:
    text, data, bss = map(int, subprocess.check_output(["size", image], text=True).splitlines()[1].split()[:3])
    return text + data, data + bss - SIMULATED_FLASH


def measure_publish(machine: Machine, kind: str, image: Path) -> None:
    crypto = {"hopper": "{suite: aes-sha256}", "sealed": f"{{suite: {SEALED}}}"}.get(kind)
    with running(machine, image, crypto, encrypt=kind == "sealed") as bench:
        # This stops the thread that would send each reading over UDP as well.
        bench.asking.sendto(b"sleep 999999999", (SENSOR, COMMANDS))
        # The difference of two runs leaves out the commands that start and stop them.
        short, long = bench.cost(lambda: bench.publish(10)), bench.cost(lambda: bench.publish(10 + PUBLISHES))
        count, frames, size, instructions = (more - fewer for more, fewer in zip(long, short, strict=True))
        publish = f"{frames / count:.1f}", round(size / count), round(instructions / count)
        print_row(kind, *flash_and_ram(image), *publish, *bench.cost(bench.reconnect)[1:])


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.firmware", description=f"Takes zephyr.elf of {QEMU}. Needs root.")
    parser.add_argument("--packets", type=Path, metavar="IMAGE", help="built with CONFIG_HOPPER_TIMING")
    kinds = {"plain": "without HOPPER", "tls": "and tls.conf, without HOPPER", "hopper": "and HOPPER"}
    kinds["sealed"] = f"and HOPPER with {SEALED}, whose flows are then encrypted"
    for kind, rest in kinds.items():
        parser.add_argument(f"--{kind}", type=Path, metavar="IMAGE", help=f"built with mqtt.conf {rest}")
    images = {kind: image.resolve() for kind, image in vars(parser.parse_args()).items() if image}
    if not images or os.geteuid():
        parser.error("give at least one image, and run as root")
    for image in images.values():
        if not image.is_file() or image.suffix != ".elf" or board_of(image) != QEMU:
            parser.error(f"{image} is no zephyr.elf of {QEMU}")
    with boot.native() as machine:
        if "packets" in images:
            measure_packets(machine, images.pop("packets"))
        if images:
            costs = ("frames", "bytes", "instructions")
            print()
            print_row("", "flash", "RAM", *(f"{what}: {cost}" for what in ("publish", "reconnect") for cost in costs))
            print("|---" + "|--:" * 8 + "|")
        for kind, image in images.items():
            measure_publish(machine, kind, image)


if __name__ == "__main__":
    main()
