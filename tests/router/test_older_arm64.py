"""Debian 12's kernel for arm64, whose headers have no BTF, so that scripts/add-btf takes it from the image."""

import pytest

from lab import boot
from support import Router, epoch, flipped, tagged, udp


@pytest.mark.platforms
def test_xdp_finds_the_modules_kfuncs():
    with boot.guest("arm64-6.1", options="panic_on_warn=1") as machine:
        machine.root.run("modprobe hopper")
        router = Router(machine)
        router.load(epoch(held=[0, 1]))
        assert router.node.show()["forwarder"]["interfaces"][0]["crypto"] == "tuned"
        assert router.judge([tagged(udp()), flipped(tagged(udp()), -1)]) == ["passed", "bad_tag"]
