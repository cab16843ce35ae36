"""An interface's tc, tcx and XDP hooks, as another program on the machine would use them. Runs in the agent."""

import contextlib
import ctypes
import json
import os
import socket
import struct
from collections.abc import Iterator

from lab.agent import inside, run
from lab.bpf import check, facts_of, libbpf

DIRECTIONS = ("ingress", "egress")
# Verdicts.
TC_NEXT, TC_OK, XDP_PASS = -1, 0, 2

_TCX_INGRESS, _AT_HEAD, _MOST = 46, 1 << 3, 64
_TYPES = {"tc": 3, "xdp": 6}


def _place(interface: str, direction: str) -> tuple[int, int]:
    return socket.if_nametoindex(interface), _TCX_INGRESS + DIRECTIONS.index(direction)


@contextlib.contextmanager
def _stranger(kind: str, verdict: int) -> Iterator[int]:
    code = struct.pack("<BBhi", 0xB7, 0, 0, verdict) + struct.pack("<BBhi", 0x95, 0, 0, 0)
    program = check(libbpf.bpf_prog_load(_TYPES[kind], b"stranger", b"GPL", code, ctypes.c_size_t(2), None))
    try:
        yield program
    finally:
        os.close(program)


def pin_program(node: str, path: str, kind: str, verdict: int) -> None:
    """A program of the kind "tc" or "xdp" that gives every frame this verdict."""
    with _stranger(kind, verdict) as program, inside(node):
        check(libbpf.bpf_obj_pin(program, path.encode()))


def tcx_programs(node: str, interface: str, direction: str) -> list[int] | None:
    """Their numbers, in the order in which they run. None on a kernel without tcx."""
    ids, count = (ctypes.c_uint32 * _MOST)(), ctypes.c_uint32(_MOST)
    with inside(node):
        failed = libbpf.bpf_prog_query(*_place(interface, direction), 0, None, ids, ctypes.byref(count))
    return None if failed else ids[: count.value]


def programs(node: str, interface: str, direction: str) -> list[int]:
    """Those of tcx, and then those of tc's filters."""
    filters = json.loads(run(node, f"tc -j filter show dev {interface} {direction}")[1] or "[]")
    of_filters = [one["options"]["prog"]["id"] for one in filters if "prog" in one.get("options", ())]
    return (tcx_programs(node, interface, direction) or []) + of_filters


def tcx_attach(node: str, interface: str, direction: str, verdict: int, first: bool) -> None:
    with _stranger("tc", verdict) as program, inside(node):
        check(libbpf.bpf_prog_attach(program, *_place(interface, direction), _AT_HEAD * first))


def tcx_clear(node: str, interface: str, direction: str) -> None:
    for identifier in tcx_programs(node, interface, direction) or ():
        if (program := libbpf.bpf_prog_get_fd_by_id(identifier)) >= 0:
            with inside(node):
                libbpf.bpf_prog_detach2(program, *_place(interface, direction))
            os.close(program)


def _program_ids(node: str) -> dict[str, int]:
    """Of each of our programs that is attached in a node, by name."""
    links = json.loads(run(node, "ip -j link")[1])
    ids = [link["xdp"]["prog"]["id"] for link in links if "xdp" in link]
    ids += [one for link in links for direction in DIRECTIONS for one in programs(node, link["ifname"], direction)]
    names = {one["id"]: one.get("name", "") for one in json.loads(run(node, "bpftool -j prog show")[1])}
    return {names[one]: one for one in ids if names[one].startswith("hopper_")}


def endpoint_instructions(node: str) -> int:
    """The most that the verifier had to walk for one of the endpoint's programs."""
    counts = []
    for identifier in _program_ids(node).values():
        program = check(libbpf.bpf_prog_get_fd_by_id(identifier))
        counts.append(int(facts_of(program)["verified_insns"]))
        os.close(program)
    return max(counts)


def program_named(node: str, name: str) -> int:
    return check(libbpf.bpf_prog_get_fd_by_id(_program_ids(node)[name]))
