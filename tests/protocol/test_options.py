"""Builds with parts left out by Kconfig."""

import pytest

from hopper.protocol import ENCRYPTED, Parameters
from support import ALL_SUITES, B4, V6, Router, encode, epoch, tagged, udp
from support.builds import build_node
from support.topology import Wire


@pytest.mark.parametrize(
    ("kept", "also_off", "ipv6"),
    [
        ("speck-blake3", ["IPV6"], "untagged"),
        ("aes-sha256", ["ACCELERATOR"], "passed"),
        ("siphash-chacha20", [], "passed"),
    ],
)
def test_a_build_with_one_suite_works_and_refuses_what_it_lacks(native, tmp_path, kept, also_off, ipv6):
    off = [suite.upper().replace("-", "_") for suite in ALL_SUITES if suite != kept] + also_off
    build_node(tmp_path, "".join(f"# CONFIG_HOPPER_{option} is not set\n" for option in off))

    router, parameters = Router(native), Parameters(kept)
    router.node.run(f"ip -force link set dev plain xdp obj {tmp_path}/build/bpf/hopper.bpf.o sec xdp")
    for suite in ALL_SUITES:
        router.node.write("/var/lib/next", encode(epoch(Parameters(suite), held=[0, 1])))
        status, message = router.node.attempt(f"{tmp_path}/build/bin/hopperctl load /var/lib/next")
        assert (status, "this build leaves out" in message) == (suite != kept, suite != kept)
    assert router.judge([tagged(udp(), parameters), tagged(udp(V6), parameters)]) == ["passed", ipv6]

    wire = Wire(native, options="--bpf")
    wire.host.loader = f"{tmp_path}/build/bin/hopperctl"
    wire.install(epoch(parameters, addresses=[B4]))
    assert wire.judge([tagged(udp(), parameters, ENCRYPTED * parameters.sealed)]) == {"passed": 1}
