"""The module, built with other numbers, beside another module that has taken them."""

import shutil
import subprocess
from pathlib import Path

import pytest
from scapy.layers.l2 import Ether

from lab import ROOT, boot
from support import A4, A_MAC, B4, B_MAC, encode, epoch, flow, tagged, udp
from support.builds import build_node
from support.topology import Wire

RIVAL = """
#include <linux/module.h>
#include <linux/netdevice.h>
#include <net/protocol.h>

static int rival_ip(struct sk_buff *skb) { kfree_skb(skb); return 0; }
static int rival_frame(struct sk_buff *skb, struct net_device *to, struct packet_type *type, struct net_device *from)
{ kfree_skb(skb); return 0; }
static const struct net_protocol protocol = { .handler = rival_ip };
static struct packet_type type = { .type = htons(0x88b7), .func = rival_frame };
static int rival_init(void) { dev_add_pack(&type); return inet_add_protocol(&protocol, 200); }
static void rival_exit(void) { inet_del_protocol(&protocol, 200); dev_remove_pack(&type); }
module_init(rival_init);
module_exit(rival_exit);
MODULE_DESCRIPTION("Takes HOPPER's numbers");
MODULE_LICENSE("GPL");
"""


@pytest.mark.platforms
def test_the_doctor_names_the_rival_and_without_it_the_module_uses_its_numbers(tmp_path):
    tools = build_node(tmp_path, "CONFIG_HOPPER_IP_PROTOCOL=200\nCONFIG_HOPPER_ETHERTYPE=0x88b7\n")
    folder = tmp_path / "module"
    for source in (Path(ROOT, "kernel"), Path(ROOT, "common"), tmp_path / "build/include"):
        shutil.copytree(source, folder, dirs_exist_ok=True)
    (folder / "rival.c").write_text(RIVAL)
    with open(folder / "Kbuild", "a") as file:
        file.write("obj-m += rival.o\n")
    subprocess.run(["make", "-sj2", "-C", f"{ROOT}/build/kernels/6.12/headers", f"M={folder}", "modules"], check=True)

    with boot.guest("6.12") as machine:
        # Installed, our usual build brings in the modules that this one needs too.
        machine.root.run(f"modprobe hopper; rmmod hopper; insmod {folder}/rival.ko")
        assert machine.root.attempt(f"insmod {folder}/hopper.ko")[0]
        report = machine.root.attempt(f"{tools}/hopperctl doctor --for 0s")[1]
        assert "since another one handles IP protocol 200" in report and "to rival_frame [rival]" in report

        machine.root.run(f"rmmod rival; insmod {folder}/hopper.ko")
        wire = Wire(machine)
        share = epoch(addresses=[B4, B_MAC], flows=[flow(B4, A4, 17, 7), flow(B_MAC, A_MAC, 0, 0x88B8)])
        wire.host.write("/var/lib/usual", encode(share))
        assert "build it with hopperctl's options" in wire.host.attempt("hopperctl load /var/lib/usual")[1]
        wire.host.loader = f"{tools}/hopperctl"
        wire.install(share, numbers=(200, 0x88B7))
        # What the host has said before it had keys.
        wire.tap.receive_all()
        wire.host.socket(B4).sendto(b"", (A4, 7))
        wire.host.tap("eth0").send_all([bytes(Ether(src=B_MAC, dst=A_MAC, type=0x88B8) / bytes(60))])
        in_ip, in_ethernet = wire.tap.receive_all(2)
        assert (in_ip[23], in_ethernet[12:14].hex()) == (200, "88b7")
        assert wire.judge([tagged(udp())]) == {"untagged": 1}
