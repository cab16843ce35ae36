"""Usage: readers.py NAME [libFuzzer's options]. The harnesses of what `hopper` reads, on Atheris.

Any input may be refused with a HopperError. None may raise anything else.
"""

import contextlib
import functools
import os
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["hopper"]):
    from hopper import policy
    from hopper.commands.importing import import_
    from hopper.commands.learning import learn
    from hopper.commands.untagging import untag
    from hopper.control import kiss, messages
    from hopper.errors import HopperError


def draft_is_valid(result):
    try:
        policy.parse(result.data["policy"].encode(), "draft", 0)
    except HopperError as error:
        raise AssertionError("the draft does not pass hopper check") from error


def capture(data):
    Path("input").write_bytes(data)
    untag("input", Path("plain"), False)
    draft_is_valid(learn(["input"], False, None, None, None, False, None))


def table(data):
    Path("input").write_bytes(data)
    hosts = ["my-controller=10.0.0.1"]
    draft_is_valid(import_([Path("input")], hosts, "sensor=10.0.0.2", None, None, None, False, None))


def report(data):
    kiss.parse(data)
    messages.parse(data)


def run(harness, data):
    with contextlib.suppress(HopperError):
        harness(data)


HARNESSES = {"capture": capture, "table": table, "report": report, "policy": lambda data: policy.parse(data, "", 0)}

if __name__ == "__main__":
    # Written files need no disk, and libFuzzer's own paths are absolute.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.chdir(folder)
        atheris.Setup(sys.argv[:1] + sys.argv[2:], functools.partial(run, HARNESSES[sys.argv[1]]))
        atheris.Fuzz()
