"""Usage: readers.py NAME [libFuzzer's options]. The harnesses of what `hopper` reads, on Atheris.

Any input may be refused with a HopperError. None may raise anything else.
"""

import contextlib
import functools
import json
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import atheris
from nacl.exceptions import CryptoError

with atheris.instrument_imports(include=["hopper"]):
    from hopper import policy
    from hopper.control import kiss, messages
    from hopper.control.joining import credentials, exchange
    from hopper.domain import transitions
    from hopper.operations.importing import import_
    from hopper.operations.learning import learn
    from hopper.operations.untagging import untag_capture
    from hopper.policy.joining import certificates
    from hopper.policy.model import Authority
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


def application(data):
    """What a joiner says inside the handshake: its certificates, or its parts. Or a subject in a policy."""
    kind, data = data[:1], data[1:]
    if kind == b"\0":
        # Whoever sends a certificate has its key, so the signature is no obstacle.
        with contextlib.suppress(credentials.CredentialError), patch.object(credentials, "_verify"):
            found = credentials.Credential(data, b"", b"")
            assert found.subject.isprintable() and found.issuer.isprintable()
            found.is_from(Authority(list(credentials._split(data))[-1:]), time.time())
    elif kind == b"\1":
        clear = SimpleNamespace(theirs=bytes(32), read=lambda _, text: text, write=lambda _, text: text)
        with contextlib.suppress(CryptoError), patch.object(exchange.noise, "Responder"):
            talk = exchange.Exchange(b"", b"", b"")
            talk._transport = clear
            for step, at in enumerate(range(0, len(data), 900), 1):
                talk.take(step, data[at : at + 900])
    else:
        with contextlib.suppress(ValueError):
            subject = certificates.read_subject(data.decode())
            assert subject.isprintable()


def run(harness, data):
    with contextlib.suppress(HopperError):
        harness(data)


HARNESSES = {"capture": capture, "table": table, "report": report, "policy": lambda data: policy.parse(data, "", 0)}
HARNESSES["application"] = application

if __name__ == "__main__":
    # Written files need no disk, and libFuzzer's own paths are absolute.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.chdir(folder)
        atheris.Setup(sys.argv[:1] + sys.argv[2:], functools.partial(run, HARNESSES[sys.argv[1]]))
        atheris.Fuzz()
