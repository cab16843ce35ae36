"""Stores what this release writes from plant.yaml in a folder of its name, for test_released.py.

Run it once for a release, as root:  PYTHONPATH=scripts:tests build/venv/bin/python tests/released/record.py
The keys in these files protect nothing.
"""

import shutil
import signal
import tempfile
from pathlib import Path

from hopper import __version__, layer
from lab import boot
from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from support import A4, udp
from support.cortex_m import Board
from support.topology import Wire

HERE = Path(__file__).resolve().parent


def store(folder, files):
    folder.mkdir()
    for name, contents in files.items():
        (folder / name).write_bytes(contents)


def record(machine, work, out):
    policy = (HERE / "plant.yaml").read_text()
    domain, wire = Domain(work, policy), Wire(machine)
    files = {"policy.yaml": policy.encode(), "passphrase": b"this one is no secret\n"}
    files |= {"plc.enrolment": domain.enrolment("plc"), "plc.spare": domain.enrolment("plc", command="spare")}

    wire.peer.ip(f"address add {A4}/24 dev eth0", "link set dev lo up")
    wire.peer.run("sysctl -w net.ipv6.conf.eth0.disable_ipv6=0; ip address add 2001:db8::1/64 dev eth0")
    fleet = Fleet(domain, wire.peer, {"plc": wire.host})
    fleet.start(CONTROLLER)
    fleet.enrol("plc", files["plc.enrolment"])
    assert wait_until(fleet.are_current)
    keys = domain.secrets_of("scada")
    for name, sequence in (("seen.frame", 100), ("unseen.frame", 101)):
        files[name] = layer.tag(udp(), keys.parameters, keys.flows[layer.flow_of(udp())], epoch=1, sequence=sequence)
    assert wire.judge([files["seen.frame"]])["passed"] == 1
    fleet.kill("plc", signal.SIGTERM)
    fleet.kill(CONTROLLER, signal.SIGTERM)

    # So that the state is in the middle of a rekey, with something revoked.
    domain.run("revoke", "laptop")
    files |= {f"{name}.bundle": domain.bundle(name) for name in ("plc", "cell", "router")}
    store(out, files)
    domain.run("backup", "-o", str(out / "state.backup"), "--passphrase-file", str(out / "passphrase"))
    shutil.copytree(domain.state, out / "state", ignore=shutil.ignore_patterns("*.lock"))
    names = wire.host.run("ls /var/lib/hopper").split()
    store(out / "node", {name: wire.host.read(f"/var/lib/hopper/{name}") for name in names})

    board = Board()
    assert board.take_file(files["plc.enrolment"]) is None and board.take_update(files["plc.bundle"]) is None
    store(out / "firmware", {Path(name).name: value for name, value in board.settings.items()})


if __name__ == "__main__":
    with boot.native() as native, tempfile.TemporaryDirectory() as name:
        record(native, Path(name), HERE / __version__)
