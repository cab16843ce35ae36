"""The `hopper` command line."""

import argparse
import gc
import io
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from hopper import __version__
from hopper.errors import HopperError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hopper", description="Turn a network policy into keys for its nodes.")
    parser.add_argument("--version", action="version", version=f"hopper {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return subparsers.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")

    check = command("check", "validate a policy, run its tests and report the key plan's strength")
    apply = command("apply", "create or update the domain, and show what changes")
    bundle = command("bundle", "write one node's keys and settings to a file")
    keys = command("keys", "show the live epochs and their strength")
    rekey = command("rekey", "take the next step of a rekey: learn, switch or retire")

    for each in (check, apply):
        each.add_argument("policy", metavar="POLICY", help="the policy file")
    for each in (apply, bundle, keys, rekey):
        each.add_argument("--state", metavar="DIR", type=Path, required=True, help="the domain's state directory")
    for each in (check, apply, keys, rekey):
        each.add_argument("--json", action="store_true", help="print JSON")
    apply.add_argument("--dry-run", action="store_true", help="show what would change, and write nothing")
    bundle.add_argument("node", metavar="NODE", help="a host or forwarder")
    bundle.add_argument("-o", "--output", metavar="FILE", type=Path, required=True, help="the file to write or replace")
    bundle.set_defaults(json=False)
    keys.add_argument("--reveal", action="store_true", help="also print the root keys and who holds which")
    return parser


def _run(arguments: argparse.Namespace) -> int:
    # Imported late, so that --help and --version answer at once.
    from hopper import commands

    try:
        match arguments.command:
            case "check":
                result = commands.check(arguments.policy)
            case "apply":
                result = commands.apply(arguments.policy, arguments.state, arguments.dry_run)
            case "bundle":
                result = commands.bundle(arguments.node, arguments.state, arguments.output)
            case "keys":
                result = commands.keys(arguments.state, arguments.reveal)
            case _:
                result = commands.rekey(arguments.state)
    except HopperError as error:
        print(error, file=sys.stderr)
        if arguments.json:
            print(json.dumps({"ok": False, "errors": str(error).split("\n")}, indent=2))
        return 1

    if arguments.json:
        print(json.dumps({"ok": True, **result.data, "warnings": result.warnings}, indent=2), flush=True)
    else:
        print("\n".join(result.lines), flush=True)
    for warning in result.warnings:
        print(warning, file=sys.stderr)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    arguments = _parser().parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Names are Unicode, and an ASCII locale mostly means that none was set, as under cron.
            stream.reconfigure(encoding="utf-8" if stream.encoding == "ascii" else None, errors="backslashreplace")
    # A large policy is millions of small objects with no cycles, which the collector would scan again and again.
    gc.disable()
    try:
        return _run(arguments)
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            print(f"hopper: {error}", file=sys.stderr)
        # Python flushes standard output once more at exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    finally:
        gc.enable()
