"""Usage: readers.py NAME [libFuzzer's options]. The harnesses of what `hopper` reads, on Atheris.

Any input may be refused with a HopperError. None may raise anything else.
"""

import contextlib
import functools
import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["hopper"]):
    from hopper import policy
    from hopper.control import kiss, messages
    from hopper.domain import transitions
    from hopper.operations.importing import import_
    from hopper.operations.learning import learn
    from hopper.operations.untagging import untag_capture
    from hopper.state import state_at
    from hopper.util.errors import HopperError

SEALED_VECTORS = json.loads((Path(__file__).parents[1] / "vectors-sealed.json").read_text())


def draft_is_valid(proposal):
    try:
        policy.parse(proposal.text.encode(), "draft", 0)
    except HopperError as error:
        raise AssertionError("the draft does not pass hopper check") from error


@functools.cache
def sealed_state():
    """With the epoch and the root keys of the known answers, so that `untag` gets as far as decrypting."""
    text = b"{version: 1, domain: plant, hosts: {}, flows: [], crypto: {suite: siphash-chacha20}}"
    domain = transitions.create(policy.parse(text, "", 0))
    epoch = replace(domain.epochs[0], number=5, root_keys=list(map(bytes.fromhex, SEALED_VECTORS["root_keys"])))
    with state_at("state").transaction(write=True, create=True) as state:
        state.save(None, replace(domain, sending=5, epochs=[epoch]), "apply")
    return state_at("state")


def capture(data):
    Path("input").write_bytes(data)
    untag_capture("input", Path("plain"), sealed_state())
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
