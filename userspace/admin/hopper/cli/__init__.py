"""The `hopper` command line."""

import gc
import importlib
import inspect
import io
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from hopper.cli.arguments import parser
from hopper.util import numbers
from hopper.util.errors import HopperError

# A controller makes few cycles, and at the usual thresholds would spend a tenth of a rekey looking for them.
_SELDOM = 200_000, 30, 30


def _run(options: dict[str, Any]) -> int:
    as_json, (module, name) = options.pop("json", False), options.pop("handler")
    # Imported late, so that --help and --version answer at once.
    handler = getattr(importlib.import_module(f"hopper.cli.commands.{module}"), name)
    if "as_json" in inspect.signature(handler).parameters:
        options["as_json"] = as_json
    if name == "controller":
        gc.set_threshold(*_SELDOM)
        gc.enable()
    try:
        if options.get("state") is not None:
            options["state"] = importlib.import_module("hopper.state").state_at(options["state"])
        result = handler(**options)
    except HopperError as error:
        print(error, file=sys.stderr)
        if as_json:
            print(json.dumps({"ok": False, "errors": str(error).split("\n")}, indent=2))
        # To a caller of `why`, 1 means "denied".
        return 2 if name == "why" else 1

    if as_json:
        print(
            json.dumps({"ok": True, **result.data, "warnings": result.warnings}, indent=None if result.is_large else 2),
            flush=True,
        )
    elif result.raw:
        sys.stdout.buffer.write(result.raw)
        sys.stdout.buffer.flush()
    elif result.lines:
        print("\n".join(result.lines), flush=True)
    for warning in result.warnings:
        print(warning, file=sys.stderr)
    return int(result.status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    arguments = vars(parser().parse_args(argv))
    try:
        # Otherwise a wrong value would first show in an import.
        numbers.configured()
    except HopperError as error:
        print(f"hopper: {error}", file=sys.stderr)
        return 2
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
