"""What other programs on a machine do to its interfaces."""

import contextlib

from lab import hooks

STRANGER = "/sys/fs/bpf/stranger"


class Meddler:
    """Each method does its best, since hopperd may be changing the same thing."""

    def __init__(self, node):
        self.node = node
        self._call(hooks.pin_program, f"{STRANGER}_tc", "tc", hooks.TC_OK)
        self._call(hooks.pin_program, f"{STRANGER}_xdp", "xdp", hooks.XDP_PASS)
        self.has_tcx = self._call(hooks.tcx_programs, "lo", "ingress") is not None

    def _call(self, function, *arguments):
        return self.node.machine.call(function, self.node.key, *arguments)

    def _try(self, *commands):
        self.node.attempt("; ".join(f"{command} || true" for command in commands))

    def programs(self, port, direction):
        return self._call(hooks.programs, port, direction)

    def remove_qdisc(self, port):
        self._try(f"tc qdisc del dev {port} clsact")

    def remove_filters(self, port, direction):
        self._try(f"tc filter del dev {port} {direction}")

    def remove_programs(self, port, direction):
        """By whichever way they are attached."""
        with contextlib.suppress(OSError):
            self._call(hooks.tcx_clear, port, direction)
        self.remove_filters(port, direction)

    def add_filter(self, port, direction, priority):
        program = f"bpf da pinned {STRANGER}_tc"
        self._try(f"tc qdisc add dev {port} clsact", f"tc filter add dev {port} {direction} pref {priority} {program}")

    def add_program(self, port, direction, first):
        if not self.has_tcx:
            return self.add_filter(port, direction, 1 if first else 200)
        # The hook may be full, or its interface gone.
        with contextlib.suppress(OSError):
            self._call(hooks.tcx_attach, port, direction, hooks.TC_OK, first)

    def take_priority(self, port, direction):
        self._try(
            f"tc qdisc add dev {port} clsact",
            f"tc filter del dev {port} {direction} pref 1",
            f"tc filter add dev {port} {direction} pref 1 protocol all u32 match u32 0 0 flowid 1:1",
        )

    def swap_qdisc(self, port):
        self._try(f"tc qdisc del dev {port} clsact", f"tc qdisc add dev {port} ingress")

    def remove_xdp(self, port):
        self._try(f"ip link set dev {port} xdpdrv off", f"ip link set dev {port} xdpgeneric off")

    def replace_xdp(self, port):
        self._try(f"ip -force link set dev {port} xdp pinned {STRANGER}_xdp")

    def spoil_veth(self, how):
        self._try(*VETH_HARM[how])


VETH_HARM = {
    "deleted": ["ip link del hopper0"],
    "down": ["ip link set dev hopper1 down"],
    "renamed": ["ip link set dev hopper0 down", "ip link set dev hopper0 name other0"],
    "mtu": ["ip link set dev hopper0 mtu 1280"],
    "offload": ["ethtool -K hopper0 tx on"],
    "xdp": [f"ip link set dev hopper1 xdpgeneric pinned {STRANGER}_xdp"],
}
