"""Input past each limit of docs/limits.md is refused by name, within a cap on memory and on processor time."""

import resource
import struct
import subprocess

import pytest

from hopper.traffic.capture import pcap_header
from lab import ROOT

# The cap on time is several times what any of these takes: it is there to end a search that has no end.
MEMORY, SECONDS = 512 << 20, 90
FLOW = "- {from: a, to: b, services: ping}\n"


def policy(before="", hosts=0, flows=FLOW, after=""):
    many = "".join(f"  h{i}: {{addresses: 10.1.{i >> 8}.{i & 255}, groups: all}}\n" for i in range(hosts))
    few = "  a: {addresses: 10.0.0.1}\n  b: {addresses: 10.0.0.2}\n"
    return f"{before}\nversion: 1\ndomain: d\nhosts:\n{few}{many}flows:\n{flows}{after}".encode()


def laughs(levels=30):
    return "x-0: &a0 ping\n" + "".join(f"x-{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(levels))


def merges(levels=40):
    return "x-0: &a0 {k: v}\n" + "".join(f"x-{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(levels))


def named_services():
    ports = ", ".join(f"tcp/{port}" for port in range(1, 20000, 2))
    return policy(f"services: {{many: [{ports}]}}", flows=FLOW.replace("ping", "many") * 5000)


POLICIES = {
    "aliases": (lambda: policy(laughs()), "2,000,000 values"),
    "merges": (lambda: policy(merges()), "2,000,000 values"),
    "one long text": (lambda: policy(f"x-a: &a {'x' * (4 << 20)}\nx-b: [{'*a, ' * 9000}]"), "2,000,000 values"),
    "many values": (lambda: policy(f"x-a: [{'a,' * (3 << 20)}]"), "2,000,000 values"),
    "nesting": (lambda: policy("x-a: " + "[" * 40 + "]" * 40), "nested more than 32"),
    "size": (lambda: policy("#" * (64 << 20)), "larger than 64 MiB"),
    "pairs": (lambda: policy(hosts=3000, flows="- {from: all, to: all, services: ping}"), "limit is 1,000,000"),
    "groups": (lambda: policy(hosts=3000, flows=FLOW.replace("b,", "[all, b],") * 20_000), "mentions of hosts"),
    "services": (named_services, "mentions of services"),
    "tests": (
        lambda: policy(hosts=3000, after="tests:\n" + "- {from: all, to: all, service: ping, expect: deny}\n" * 6),
        "pairs of hosts under tests",
    ),
}


def refusal(program, *arguments, folder):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))

    command = [f"{ROOT}/build/bin/{program}", *arguments]
    done = subprocess.run(command, cwd=folder, preexec_fn=cap, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr[-2000:]
    return done.stderr


@pytest.mark.parametrize("kind", POLICIES)
def test_a_policy(tmp_path, kind):
    make, cause = POLICIES[kind]
    (tmp_path / "policy").write_bytes(make())
    assert cause in refusal("hopper", "check", "policy", folder=tmp_path)


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (pcap_header() + struct.pack("<4I", 0, 0, 1 << 31, 1 << 31), "262,144 is the limit"),
        (struct.pack("<III", 0x0A0D0D0A, 1 << 31, 0x1A2B3C4D), "a block of 2,147,483,648 bytes"),
    ],
    ids=["pcap", "pcapng"],
)
def test_a_capture(tmp_path, start, cause):
    with open(tmp_path / "capture", "wb") as file:
        file.write(start)
        file.truncate(3 << 30)
    assert cause in refusal("hopper", "learn", "capture", folder=tmp_path)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("hopper check /dev/zero", "larger than 64 MiB"),
        ("hopper import /dev/zero", "16 MiB"),
        ("hopper learn /dev/zero", "not a pcap"),
        ("hopper restore /dev/zero --passphrase-file phrase --state state", "not a HOPPER backup"),
        ("hopperctl load /dev/zero --state state", "File too large"),
    ],
    ids=lambda text: text.split()[1],
)
def test_a_file_with_no_end(tmp_path, command, cause):
    (tmp_path / "phrase").write_text("a long enough phrase")
    assert cause in refusal(*command.split(), folder=tmp_path)
