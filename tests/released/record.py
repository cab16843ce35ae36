"""Stores what this release writes from plant.yaml and field/ in a folder of its name, for the tests beside it.

Run it once for a release, as root:  PYTHONPATH=scripts:tests build/venv/bin/python tests/released/record.py
The keys in these files protect nothing.
"""

import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

from hopper import __version__, layer
from hopper.bundle import decode
from lab import boot, postgres
from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from support import A4, udp
from support.cortex_m import Board
from support.joining import Certified
from support.relay import End, Hub
from support.segment import Segment
from support.topology import Wire

HERE = Path(__file__).resolve().parent


def store(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)


def store_node(folder, node):
    store(folder, {name: node.read(f"/var/lib/hopper/{name}") for name in node.run("ls /var/lib/hopper").split()})


def store_state(out, domain):
    (out / "passphrase").write_text("this one is no secret\n")
    domain.run("backup", "-o", str(out / "state.backup"), "--passphrase-file", str(out / "passphrase"))
    shutil.copytree(domain.state, out / "state", ignore=shutil.ignore_patterns("*.lock"))


def store_firmware(folder, board):
    store(folder, {name.removeprefix("hopper/"): value for name, value in board.settings.items()})


def frames_of(keys):
    flow_keys = keys.flows[layer.flow_of(udp())]
    return {
        name: layer.tag(udp(), keys.parameters, flow_keys, epoch=1, sequence=sequence)
        for name, sequence in (("seen.frame", 100), ("unseen.frame", 101))
    }


def record(machine, work, out):
    policy = (HERE / "plant.yaml").read_text()
    domain, wire = Domain(work, policy), Wire(machine)
    files = {"policy.yaml": policy.encode()}
    files |= {"plc.enrolment": domain.enrolment("plc"), "plc.spare": domain.enrolment("plc", command="spare")}

    wire.peer.ip(f"address add {A4}/24 dev eth0", "link set dev lo up")
    wire.peer.run("sysctl -w net.ipv6.conf.eth0.disable_ipv6=0; ip address add 2001:db8::1/64 dev eth0")
    fleet = Fleet(domain, wire.peer, {"plc": wire.host})
    fleet.start(CONTROLLER)
    fleet.enrol("plc", files["plc.enrolment"])
    assert wait_until(fleet.are_current)
    files |= frames_of(domain.secrets_of("scada"))
    assert wire.judge([files["seen.frame"]])["passed"] == 1
    fleet.kill("plc", signal.SIGTERM)
    fleet.kill(CONTROLLER, signal.SIGTERM)

    # So that the state is in the middle of a rekey, with something revoked.
    domain.run("revoke", "laptop")
    files |= {f"{name}.bundle": domain.bundle(name) for name in ("plc", "cell", "router")}
    store(out, files)
    store_state(out, domain)
    store_node(out / "node", wire.host)

    board = Board()
    assert board.take_file(files["plc.enrolment"]) is None and board.take_update(files["plc.bundle"]) is None
    store_firmware(out / "firmware", board)


def record_field(machine, work, out):
    maker = Certified("CN=Acme Root", days=(-3650, 60000))
    device = Certified("CN=laptop", maker, days=(-3650, 60000))
    for folder in (work, out):
        shutil.copytree(HERE / "field", folder)
        (folder / "cells/makers.yaml").write_text(maker.as_authority())
    policy = (work / "policy.yaml").read_text()
    segment = Segment(machine, work, policy.replace("udp/161", "udp/162"), ("scada", "laptop"))
    domain, laptop = segment.domain, segment.nodes["laptop"]
    domain.apply(policy)
    domain.run("grant", "laptop", "scada", "udp/5002", "--for", "3650d", "--reason", "ticket 4711")

    segment.start(CONTROLLER)
    segment.enrol("scada")
    laptop.write("/var/lib/maker", device.key_pem + device.pem)
    key = domain.json("keys")["controller_key"]
    laptop.run(f"hopperctl join {key} --certificate /var/lib/maker --key /var/lib/maker --for 60s")
    segment.start("laptop")
    assert wait_until(segment.are_current) and segment.passes("laptop", "scada", 5000)
    assert wait_until(lambda: domain.json("flows")["rules"][0]["packets"])
    for name in ("scada", "laptop", CONTROLLER):
        segment.kill(name, signal.SIGTERM)
    for name in segment.names:
        store_node(out / name, segment.nodes[name])

    files = {f"{name}.bundle": domain.bundle(name) for name in ("cell", "gateway", "router", "hub", "meter")}
    files |= frames_of(domain.secrets_of("reader"))
    store(out, files)
    store_state(out, domain)

    hub = Hub(machine, "198.51.100.", decode(files["hub.bundle"]))
    End(hub, 7, 0, generation=5).arrive()
    hub.node.finish(hub.daemon, signal.SIGTERM)
    store_node(out / "hub", hub.node)

    board = Board()
    assert board.take_file(files["meter.bundle"]) is None and board.verdicts([files["seen.frame"]]) == ["passed"]
    store_firmware(out / "firmware", board)

    os.environ["HOPPER_STATE_KEY"] = str(out / "state.key")
    with postgres.cluster() as server:
        server.start()
        server.ask("public", "CREATE SCHEMA released")
        domain.move_to_database(server.url("released"))
        # Not every psql knows these lines.
        (out / "database.sql").write_bytes(re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", server.dump("released")))


if __name__ == "__main__":
    (HERE / __version__).mkdir()
    with boot.native() as native, tempfile.TemporaryDirectory() as name:
        with native.scope():
            record(native, Path(name), HERE / __version__)
        record_field(native, Path(name, "field"), HERE / __version__ / "field")
