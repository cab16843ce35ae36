"""The subcommands and their options. Each option's `dest` is a parameter of the function in hopper.commands."""

import argparse
import unicodedata
from pathlib import Path
from typing import Any

from hopper import __version__, times

Option = tuple[tuple[str, ...], dict[str, Any]]


def _option(*names: str, **settings: Any) -> Option:
    return names, settings


def _flag(name: str, purpose: str, **settings: Any) -> Option:
    return _option(name, action="store_true", help=purpose, **settings)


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


_POLICY = _option("file", metavar="POLICY", help="the policy file")
_NODE = _option("node", metavar="NODE", type=_name, help="a host, forwarder or delegate")
_STATE = _option("--state", metavar="DIR", type=Path, required=True, help="the domain's state directory")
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
_PASSPHRASE = _option("--passphrase-file", metavar="FILE", type=Path, help="read it from this file's first line")

# For each command: its module, its purpose and its options.
COMMANDS: dict[str, tuple[str, str, list[Option]]] = {
    "check": ("policy", "validate a policy, run its tests and report the key plan's strength", [_POLICY, _JSON]),
    "apply": (
        "policy",
        "create or update the domain, and show what changes",
        [
            *(_POLICY, _STATE, _JSON, _DRY_RUN, _WAIT),
            _option("--confirm-within", metavar="TIME", type=_duration, help="undo it unless it is confirmed in time"),
            _flag("--at-once", "go to the policy's stages in one step, which can lose packets"),
        ],
    ),
    "confirm": ("policy", "keep the policy that is on trial", [_STATE, _JSON, _WAIT]),
    "undo": ("policy", "go back from the policy that is on trial", [_STATE, _JSON, _WAIT]),
    "controller": ("keeping", "keep the nodes in step with the state, until stopped", [_STATE]),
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
    "rekey": (
        "keys",
        "replace every data key; with no controller, take the next step of that",
        [
            *(_STATE, _JSON, _WAIT, _flag("--control", "replace the control keys too")),
            _flag("--step", "take the next step now, without waiting for the nodes"),
        ],
    ),
    "revoke": ("nodes", "shut a node out, and replace every key that it knew", [_NODE, _STATE, _JSON, _DRY_RUN, _WAIT]),
    "replace": (
        "nodes",
        "give a node's place to another machine",
        [_NODE, _STATE, _JSON, _WAIT, _output("the new machine's enrolment (NODE.enrolment)")],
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
    "log": ("status", "show every change to the domain", [_STATE, _JSON]),
    "backup": (
        "keeping",
        "write the state to an encrypted file",
        [_STATE, _JSON, _PASSPHRASE, _output("the file to write or replace", required=True)],
    ),
    "restore": (
        "keeping",
        "make a state directory from a backup",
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
        command.set_defaults(handler=(module, name))
        for names, settings in options:
            command.add_argument(*names, **settings)
    return top
