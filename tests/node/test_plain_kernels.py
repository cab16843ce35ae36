"""Kernels that cannot call the module from BPF: with no BTF, with their BTF hidden, or with the JIT off."""

import contextlib

import pytest

from hopper.protocol import ENCRYPTED, Parameters
from lab import boot
from support import A4, ALL_SUITES, B4, SEALED, SERIES, encode, epoch, flipped, flow, pieces, tagged, udp
from support.doctor import doctor
from support.hopperd import start
from support.topology import Cell, Wire, bridge


class Hiding:
    """A machine whose nodes cannot see the kernel's BTF."""

    def __init__(self, machine):
        self.machine = machine

    def node(self, name):
        node = self.machine.node(name)
        node.run("mount -t tmpfs none /sys/kernel/btf")
        return node


@contextlib.contextmanager
def without_jit(machine):
    machine.root.write("/proc/sys/net/core/bpf_jit_enable", b"0")
    try:
        yield machine
    finally:
        machine.root.write("/proc/sys/net/core/bpf_jit_enable", b"1")


@pytest.fixture(scope="module")
def kernel_without_btf():
    with boot.guest("plain") as machine:
        assert machine.root.attempt("test -e /sys/kernel/btf/vmlinux")[0]
        machine.root.write("/proc/sys/net/core/bpf_jit_enable", b"1")
        yield machine


# The oldest verifier takes a minute for the portable endpoint, under emulation.
@pytest.fixture(
    params=[
        "hidden",
        *(pytest.param(kind, marks=pytest.mark.platforms) for kind in (f"{SERIES[0]}-interpreted", "none")),
    ]
)
def machine(request, booted):
    if request.param == "hidden":
        yield Hiding(request.getfixturevalue("native"))
    elif request.param == "none":
        with request.getfixturevalue("kernel_without_btf").scope() as plain:
            yield plain
    else:
        with booted(SERIES[0])[0].scope() as guest, without_jit(guest):
            yield guest


def test_a_router(machine):
    node, near, far = bridge(machine, attach=False)
    node.load(encode(epoch(held=[0, 1])))
    assert "only the portable objects" in doctor(node)["kernel"]["message"]
    node.run(fix := doctor(node)["interfaces"]["fix"])
    assert "hopper-portable.bpf.o" in fix
    start(node)
    for serial, suite in enumerate(ALL_SUITES, 2):
        node.load(encode(epoch(Parameters(suite), serial, held=[0, 1]), serial=serial))
        honest = tagged(udp(payload=bytes(1200)), Parameters(suite), epoch=serial)
        near.send_all([udp(), flipped(honest, 45), honest])
        assert far.receive_all(1) == [honest]
    assert node.drops() == {"untagged": 3, "bad_tag": 3}
    assert [one["crypto"] for one in node.show()["forwarder"]["interfaces"]] == ["portable"] * 2


@pytest.mark.parametrize("kind", ["host", "delegate"])
def test_an_endpoint(machine, kind):
    wire = Wire(machine, options="--bpf") if kind == "host" else Cell(machine)
    one, long = wire.host.socket(B4, port=5683), bytes(range(250)) * 8
    for serial, parameters in enumerate(map(Parameters, ALL_SUITES), 1):
        flags = ENCRYPTED * (parameters == SEALED)
        wire.load(parameters, serial, flows=[flow(B4, A4, 17, 9, flags)], serial=serial)
        wire.tap.send_all([udp(), *pieces(udp(payload=long), flags=flags, parameters=parameters, epoch=serial)])
        assert one.receive_all(1) == [long]
        one.sendto(long, (A4, 9))
        sent = wire.sent(3)
        assert len(sent) == 3 and (long[:100] in sent[0]) != bool(flags)
    assert wire.keeper.drops()["untagged"] == 3 and wire.keeper.show()["host"]["drivers"] == "portable"
