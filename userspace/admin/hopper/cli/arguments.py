"""The subcommands and their options. Each option's `dest` is a parameter of the function in hopper.cli.commands."""

import argparse
import keyword
import re
import unicodedata
from pathlib import Path
from typing import Any

from hopper import __version__
from hopper.util import times

Option = tuple[tuple[str, ...], dict[str, Any]]


def _option(*names: str, **settings: Any) -> Option:
    return names, settings


def _flag(name: str, purpose: str, **settings: Any) -> Option:
    return _option(name, action="store_true", help=purpose, **settings)


def _repeated(name: str, metavar: str, purpose: str) -> Option:
    return _option(
        name, metavar=metavar, action="append", default=[], dest=f"{name[2:]}s", help=f"{purpose}; may be repeated"
    )


def _output(purpose: str, required: bool = False) -> Option:
    return _option("-o", "--output", metavar="FILE", type=Path, required=required, help=purpose)


def _name(text: str) -> str:
    # An ASCII locale hands over a UTF-8 argument as escaped bytes.
    return unicodedata.normalize("NFC", text.encode(errors="surrogateescape").decode(errors="replace"))


def _duration(text: str) -> float:
    try:
        return times.duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no duration; {error}") from None


def _serial(text: str) -> tuple[int, int | None]:
    if not (match := re.fullmatch(r"([0-9]{1,18})(?:\.([0-9]{1,9}))?", text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is no serial; give one like 12 or 12.1, as 'hopper policy' does")
    return int(match[1]), int(match[2]) if match[2] else None


_POLICY = _option("file", metavar="POLICY", help="the policy file")
_NODE = _option("node", metavar="NODE", type=_name, help="a host, forwarder or delegate")
_REVOCABLE = _option("node", metavar="NODE", type=_name, help="a host, network, forwarder or delegate")
_STATE = _option("--state", metavar="PLACE", required=True, help="the domain's state: a directory or a PostgreSQL URL")
_JSON = _flag("--json", "print JSON")
_DRY_RUN = _flag("--dry-run", "show what would change, and write nothing")
_WAIT = _option(
    "--wait",
    metavar="TIME",
    type=_duration,
    nargs="?",
    const=600,
    help="return only when the nodes are up to date, and rekeys and stages are through; fail after TIME (10m)",
)
_SOME_STATE = _option("--state", metavar="PLACE", help="the domain's state: a directory or a PostgreSQL URL")
_DOMAIN = _option("--domain", metavar="NAME", type=_name, help="the name of the new policy's domain")
_GATEWAY = _repeated("--gateway", "[PREFIX=]NAME[:PORT]", "the delegate that new networks are behind")
_FORCE = _flag("--force", "replace the file of -o if it exists")
_IGNORE_ROOM = _option(
    "--ignore-room", metavar="NODE", type=_name, action="append", help="go on even if it does not fit this node"
)
_PASSPHRASE = _option("--passphrase-file", metavar="FILE", type=Path, help="read it from this file's first line")
_METRICS = _option(
    "--metrics", metavar="ADDRESS:PORT", help="where to serve metrics and health checks (127.0.0.1:9254), or 'off'"
)

# For each command: its module, its purpose and its options.
COMMANDS: dict[str, tuple[str, str, list[Option]]] = {
    "learn": (
        "drafting",
        "draft a policy from captures, or propose what the nodes have seen it lack",
        [
            _option("captures", metavar="CAPTURE", nargs="*", help="pcap or pcapng files; - is standard input"),
            _flag("--observed", "take the flows that nodes below the enforce stage report, with --state"),
            _option("--policy", metavar="FILE", help="propose additions to this policy, as a diff"),
            _repeated("--network", "NAME=PREFIX", "draft these addresses as one network"),
            *(_GATEWAY, _SOME_STATE, _DOMAIN, _FORCE, _JSON, _output("the policy to write (standard output)")),
        ],
    ),
    "import": (
        "drafting",
        "draft a policy from flow matrices in CSV or xlsx, and from MUD files",
        [
            _option("files", metavar="FILE", type=Path, nargs="+", help="CSV, xlsx or RFC 8520 files"),
            _repeated("--host", "NAME=ADDRESS", "what a name in the files is: an address, a prefix or 'internet'"),
            _option("--device", metavar="NAME[=ADDRESS]", help="the device that a MUD file describes"),
            _option("--sheet", metavar="NAME", help="read only this sheet of a workbook"),
            _option("--policy", metavar="FILE", help="take names from this policy, and add to it"),
            *(_GATEWAY, _DOMAIN, _FORCE, _JSON, _output("the policy to write (standard output)")),
        ],
    ),
    "check": ("policy", "validate a policy, run its tests and report the key plan's strength", [_POLICY, _JSON]),
    "apply": (
        "policy",
        "create or update the domain, and show what changes",
        [
            *(_POLICY, _STATE, _JSON, _DRY_RUN, _WAIT),
            _option("--confirm-within", metavar="TIME", type=_duration, help="undo it unless it is confirmed in time"),
            _flag("--at-once", "go to the policy's stages in one step, which can lose packets"),
            _option("--if-serial", metavar="N", type=_serial, help="refuse if the policy has changed since serial N"),
            _IGNORE_ROOM,
        ],
    ),
    "policy": (
        "history",
        "print the policy in force, or an earlier one, byte for byte",
        [
            _option("--serial", metavar="N", type=_serial, help="the policy that was in force at this serial"),
            _option("--file", metavar="NAME", type=_name, help="print this included file"),
            *(_STATE, _JSON, _FORCE, _output("write all its files into this directory, or its only one to a .yaml")),
        ],
    ),
    "grant": (
        "grants",
        "permit a flow for a while with no edit of the policy, end such a grant, or list them",
        [
            _option("sender", metavar="FROM", type=_name, nargs="?", help="a host, network, group or zone"),
            _option("receiver", metavar="TO", type=_name, nargs="?", help="likewise, or a multicast group"),
            _option("service", metavar="SERVICE", type=_name, nargs="?", help="as in a policy, or several: ssh,ping"),
            _option("--for", metavar="TIME", type=_duration, dest="seconds", help="how long it lasts, like 2h"),
            _option("--reason", metavar="TEXT", type=_name, help="who needs it and why, for the log and the report"),
            _flag("--end", "end the grant that has these three words, or a number in their place"),
            _flag("--encrypt", "encrypt the flow and its replies"),
            _flag("--unchecked", "accept that nobody checks what a tunnel carries"),
            *(_IGNORE_ROOM, _STATE, _JSON, _WAIT),
        ],
    ),
    "confirm": ("policy", "keep the policy that is on trial", [_STATE, _JSON, _WAIT]),
    "undo": ("policy", "go back from the policy that is on trial", [_STATE, _JSON, _WAIT]),
    "controller": (
        "controller",
        "keep the nodes in step with the state, until stopped",
        [_STATE, _METRICS, _flag("--wait-for-address", "wait until this machine has the policy's address")],
    ),
    "move": (
        "moving",
        "carry the domain to another directory or database, and leave the old one unable to issue",
        [_STATE, _option("--to", metavar="PLACE", required=True, help="a directory or a PostgreSQL URL"), _JSON],
    ),
    "enrol": (
        "nodes",
        "write the file with which a node reaches the controller",
        [
            _option("nodes", metavar="NODE", type=_name, nargs="*", help="hosts, forwarders or delegates"),
            *(_STATE, _JSON, _output("the file, or for several nodes the directory (NODE.enrolment, here)")),
            _flag("--all", "every node that has no enrolment", dest="everyone"),
            _flag("--again", "also a node that is enrolled, whose earlier key then stops working"),
        ],
    ),
    "spare": (
        "nodes",
        "write the file for a machine that can stand in for a node, even with no controller",
        [_NODE, _STATE, _JSON, _output("the file to write (NODE.spare)")],
    ),
    "status": ("status", "show each node's stage, epoch, last contact and drops, and alarms", [_STATE, _JSON, _WAIT]),
    "flows": (
        "flows",
        "show each rule's and each pair's traffic, as hosts and delegates count it",
        [
            _option("--host", metavar="NAME", type=_name, help="only from or to this host, network or group"),
            _option("--zone", metavar="NAME", type=_name, help="only from or to this zone"),
            _option("--service", metavar="SERVICE", type=_name, help="only this one: tcp/502, ping, or a name"),
            _option("--unused", metavar="TIME", type=_duration, help="only what has carried no packet for this long"),
            *(_flag("--follow", "go on printing what the nodes report, until stopped"), _STATE, _JSON),
        ],
    ),
    "why": (
        "why",
        "say whether one host may reach another, and what drops its packets",
        [
            _option(
                "sender", metavar="FROM", type=_name, help="a host, network, group or zone, or an address or prefix"
            ),
            _option("receiver", metavar="TO", type=_name, help="likewise, or a multicast group"),
            _option("service", metavar="SERVICE", type=_name, help="as in a policy: tcp/502, ping, or a name"),
            _option("--policy", metavar="FILE", help="ask this file, and not the policy that is in force"),
            *(_SOME_STATE, _JSON),
        ],
    ),
    "report": (
        "auditing",
        "write the zones, conduits, devices and flows as one HTML page, or as CSV",
        [
            _option("file", metavar="POLICY", nargs="?", help="the policy file; with --state, the one in force"),
            _option(
                "--capture",
                metavar="FILE",
                action="append",
                default=[],
                dest="captures",
                help="list the flows that this capture never uses; may be repeated",
            ),
            _option("--unused", metavar="TIME", type=_duration, help="call a flow unused after so long idle (30d)"),
            _flag("--csv", "write CSV files into the directory of -o; a name that ends in .csv gets one file"),
            *(_SOME_STATE, _JSON, _output("the file to write or replace (report.html)")),
        ],
    ),
    "untag": (
        "untagging",
        "strip the tags from a capture, for tools that do not know them",
        [
            _option("file", metavar="CAPTURE", help="a pcap or pcapng file; - is standard input"),
            _option("--state", metavar="PLACE", help="decrypt what this domain's live epochs can"),
            *(_JSON, _output("the pcap file to write or replace; - is standard output", required=True)),
        ],
    ),
    "schema": ("policy", "print the JSON Schema of a policy, for editors", []),
    "rekey": (
        "keys",
        "replace every data key; with no controller, take the next step of that",
        [
            *(_STATE, _JSON, _WAIT, _flag("--control", "replace the control keys too")),
            _flag("--step", "take the next step now, without waiting for the nodes"),
        ],
    ),
    "revoke": (
        "nodes",
        "shut a node out, and replace every key that it knew",
        [_REVOCABLE, _STATE, _JSON, _DRY_RUN, _WAIT],
    ),
    "replace": (
        "nodes",
        "give a node's place to another machine",
        [_REVOCABLE, _STATE, _JSON, _WAIT, _output("the new machine's enrolment (NODE.enrolment)")],
    ),
    "bundle": (
        "keys",
        "write one node's keys and settings to a file",
        [_NODE, _STATE, _output("the file to write or replace", required=True)],
    ),
    "keys": (
        "keys",
        "show the live epochs and their strength",
        [_STATE, _JSON, _flag("--reveal", "also print the root keys and who holds which")],
    ),
    "log": (
        "status",
        "show every change to the domain",
        [_STATE, _JSON, _output("write a copy for 'hopper restore --log'")],
    ),
    "backup": (
        "backup",
        "write the state to an encrypted file",
        [_STATE, _JSON, _PASSPHRASE, _output("the file to write or replace", required=True)],
    ),
    "restore": (
        "backup",
        "make a state from a backup",
        [
            _option(
                "file", metavar="BACKUP", type=Path, nargs="?", help="leave it out for a state that is catching up"
            ),
            *(_STATE, _JSON, _PASSPHRASE),
            _option("--log", metavar="FILE", type=Path, help="catch up from this copy of the change log"),
            _flag("--finish", "issue again without having caught up"),
        ],
    ),
}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="hopper", description="Turn a network policy into keys for its nodes.")
    top.add_argument("--version", action="version", version=f"hopper {__version__}")
    subparsers = top.add_subparsers(metavar="COMMAND", required=True)
    for name, (module, purpose, options) in COMMANDS.items():
        command = subparsers.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        command.set_defaults(handler=(module, f"{name}_" if keyword.iskeyword(name) else name))
        for names, settings in options:
            command.add_argument(*names, **settings)
    return top
