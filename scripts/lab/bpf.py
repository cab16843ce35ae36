"""Running and inspecting an attached XDP program, through libbpf. Runs in the agent."""

import contextlib
import ctypes
import os
import socket
from collections.abc import Iterator

from lab.agent import inside

COUNTERS = b"/sys/fs/bpf/tc/globals/hopper_counters"
ROUTER = b"/sys/fs/bpf/tc/globals/hopper_router"
SPARED = 32  # where the counters of what was spared start
COUNTER_SLOTS = 2 * SPARED
XDP_PASS = 2

libbpf = ctypes.CDLL("libbpf.so.1")


class _TestRun(ctypes.Structure):
    """struct bpf_test_run_opts, as far as we use it."""

    _fields_ = [
        ("size", ctypes.c_size_t),
        ("data_in", ctypes.c_char_p),
        ("data_out", ctypes.c_void_p),
        ("data_size_in", ctypes.c_uint32),
        ("data_size_out", ctypes.c_uint32),
        ("unused", ctypes.c_uint64 * 3),
        ("retval", ctypes.c_uint32),
        ("repeat", ctypes.c_int),
        ("duration", ctypes.c_uint32),
    ]


def check(result: int) -> int:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result


@contextlib.contextmanager
def attached_program(node: str, interface: str) -> Iterator[int]:
    identifier = ctypes.c_uint32()
    with inside(node):
        check(libbpf.bpf_xdp_query_id(socket.if_nametoindex(interface), 0, ctypes.byref(identifier)))
    program = check(libbpf.bpf_prog_get_fd_by_id(identifier))
    try:
        yield program
    finally:
        os.close(program)


def run_program(program: int, frame: bytes) -> int:
    run = _TestRun(size=ctypes.sizeof(_TestRun), data_in=frame, data_size_in=len(frame), repeat=1)
    check(libbpf.bpf_prog_test_run_opts(program, ctypes.byref(run)))
    return int(run.retval)


def judge(node: str, interface: str, frames: list[bytes]) -> list[tuple[bool, list[int]]]:
    """For each frame, whether it passed and which counters it moved."""
    values = (ctypes.c_uint64 * (COUNTER_SLOTS * check(libbpf.libbpf_num_possible_cpus())))()
    with inside(node):
        counters = check(libbpf.bpf_obj_get(COUNTERS))

    def read() -> list[int]:
        check(libbpf.bpf_map_lookup_elem(counters, bytes(4), values))
        return values[:]

    results = []
    with attached_program(node, interface) as program:
        before = read()
        for frame in frames:
            passed, after = run_program(program, frame) == XDP_PASS, read()
            results.append((passed, [i % COUNTER_SLOTS for i, value in enumerate(after) if value != before[i]]))
            before = after
    os.close(counters)
    return results


def count_passes(node: str, interface: str, frames: list[bytes], numbers: int) -> int:
    """Runs each tagged IPv4 frame with its own sequence number and those that follow, `numbers` in all."""
    passes = 0
    with attached_program(node, interface) as program:
        for frame in frames:
            first = int.from_bytes(frame[42:50])
            for number in range(first, first + numbers):
                passes += run_program(program, frame[:42] + number.to_bytes(8) + frame[50:]) == XDP_PASS
    return passes


def judge_on(cpu: int, node: str, interface: str, frames: list[bytes]) -> list[tuple[bool, list[int]]]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {cpu})
    try:
        return judge(node, interface, frames)
    finally:
        os.sched_setaffinity(0, allowed)


def facts_of(descriptor: int) -> dict[str, str]:
    with open(f"/proc/self/fdinfo/{descriptor}") as file:
        return {name: value.strip() for name, _, value in (line.partition(":") for line in file)}


def verified_instructions(node: str, interface: str) -> int:
    """How many the kernel's verifier had to walk."""
    with attached_program(node, interface) as program:
        return int(facts_of(program)["verified_insns"])


def router_memory(node: str) -> bytes:
    """The struct hopper_router in force, cache and all."""
    identifier = ctypes.c_uint32()
    with inside(node):
        outer = check(libbpf.bpf_obj_get(ROUTER))
    check(libbpf.bpf_map_lookup_elem(outer, bytes(4), ctypes.byref(identifier)))
    inner = check(libbpf.bpf_map_get_fd_by_id(identifier))
    value = ctypes.create_string_buffer(int(facts_of(inner)["value_size"]))
    check(libbpf.bpf_map_lookup_elem(inner, bytes(4), value))
    os.close(inner)
    os.close(outer)
    return value.raw


def run_times(programs: list[int]) -> list[tuple[int, int]]:
    """Each program's nanoseconds and runs, while the kernel was keeping count."""
    return [(int(facts["run_time_ns"]), int(facts["run_cnt"])) for facts in map(facts_of, programs)]
