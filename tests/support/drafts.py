"""Made-up captures, and what `hopper learn` and `hopper import` make of their input."""

import json
from pathlib import Path

from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from hopper import policy
from hopper.policy import channels
from hopper.protocol import address_text
from hopper.traffic import capture

A_MAC, B_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"


def link(to=B_MAC, sender=A_MAC, **fields):
    return Ether(src=sender, dst=to, **fields)


def ip(source, destination, **fields):
    return link() / (IPv6 if ":" in source else IP)(src=source, dst=destination, **fields)


def tcp(client, client_port, server, port, script="S sa A PA pa"):
    """The client's flags are in capitals. A push has data."""
    for flags in script.split():
        way = 1 if flags.isupper() else -1
        source, destination = (client_port, port)[::way]
        segment = TCP(sport=source, dport=destination, flags=flags.upper()) / (b"data" * ("P" in flags.upper()))
        yield ip(*(client, server)[::way]) / segment


def udp(source, source_port, destination, port, data=b"data"):
    return ip(source, destination) / UDP(sport=source_port, dport=port) / data


def write(packets, name="c.pcap"):
    """A packet comes a millisecond after the last, unless it is paired with its time in seconds."""
    records, moment = [], 0
    for packet in packets:
        moment, packet = (
            (round(packet[0] * 10**9), packet[1]) if isinstance(packet, tuple) else (moment + 10**6, packet)
        )
        records.append(capture.pcap_record(capture.Record(moment, bytes(packet), 0)))
    Path(name).write_bytes(capture.pcap_header() + b"".join(records))


class Learned:
    def __init__(self, operator, packets, options=""):
        write(packets)
        self.said = json.loads(operator.run(f"learn c.pcap {options} -o learned.yaml --force --json").out)
        operator.run("check learned.yaml")
        self.policy, self.text = policy.load("learned.yaml"), Path("learned.yaml").read_text()
        self.flows, self.warnings = flows_of(self.policy), "\n".join(self.said["warnings"])
        self.grants = {
            (address_text(sender), address_text(receiver)): channels.describe(granted)
            for (receiver, sender), granted in self.policy.grants.items()
        }
        self.review, self.left_out = (
            "\n".join(f"{one['subject']}: {one['cause']}" for one in self.said[key]) for key in ("review", "left_out")
        )


class Imported:
    def __init__(self, operator, contents, options="", name="m.csv"):
        if contents is not None:
            Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        said = json.loads(operator.run(f"import {name} -o out.yaml --force --json {options}").out)
        self.policy, self.warnings = policy.load("out.yaml"), "\n".join(said["warnings"])
        self.flows, self.replies = flows_of(self.policy), flows_of(self.policy, 1)
        self.review, self.left_out = ({one["place"]: one["cause"] for one in said[x]} for x in ("review", "left_out"))


def flows_of(drafted, reply=0):
    """The services between the names of hosts, networks and groups."""
    names = drafted.owners | {address: group.name for address, group in drafted.groups.items()}
    return {
        (names[sender], names[receiver]): channels.describe(channels.pack(runs))
        for (receiver, sender), granted in drafted.grants.items()
        if (runs := [run for run in channels.runs(granted) if run.flags & 1 == reply])
    }
