"""The packages in HOPPER_PACKAGES, by the commands of the manual. The tests share one plant, and go in order."""

import re
import subprocess

import pytest
from guests import BASE, WORK, disk, in_root, overlay
from tutorial import (
    PACKAGES,
    POLICY,
    STATE,
    assert_enforced,
    commands,
    installed,
    losing_no_ping,
    needs_the_packages,
    reaches,
    restarting,
    set_up,
)

pytestmark = needs_the_packages

# Another suite, and links of both kinds to a site that never answers.
WIDER = POLICY.replace("forwarders:\n", "forwarders:\n  far: {class: far, address: 10.0.9.2}\n") + (
    "links:\n"
    "  one: {ends: {router: {address: 10.0.2.1, inner: 10.0.9.1/30}, far: {address: 10.0.2.9, inner: 10.0.9.2/30}}}\n"
    "  two: {kind: l2tp, ends: {router: {address: 10.0.2.1, inner: 10.0.9.5/30},"
    " far: {address: 10.0.2.9, inner: 10.0.9.6/30}}}\n"
)
WIDER = WIDER.replace("siphash-chacha20", "speck-blake3")


@pytest.fixture(scope="module")
def plant():
    with installed(PACKAGES) as plant:
        yield plant


def test_lintian_has_no_complaint():
    done = subprocess.run(["lintian", "--fail-on", "error,warning", *PACKAGES.rglob("*.deb")], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_installing_leaves_the_network_alone(plant):
    assert reaches(plant.plc, "scada") and reaches(plant.admin, "plc")
    for guest in plant.nodes:
        assert guest.attempt("systemctl is-active hopperd")[1] == "inactive"
    assert plant.admin.attempt("systemctl is-active hopper-controller")[1] == "inactive"
    assert plant.scada.attempt("command -v python3 gcc")[1] == ""


def test_dkms_has_built_and_signed_the_module(plant):
    assert "has no BTF" not in (plant.plc.folder / "install.log").read_text()
    assert "/updates/dkms/" in plant.plc.run("modinfo -n hopper")
    assert "DKMS" in plant.plc.run("modinfo -F signer hopper")
    assert plant.scada.attempt("grep ^hopper /proc/modules")[1] == "", "that is the TV card's driver"


def test_the_manual_sets_up_a_plant(plant):
    set_up(plant, POLICY)
    assert_enforced(plant)
    before = plant.router.json("hopperctl show")["dropped"]["untagged"]
    assert not reaches(plant.admin, "plc", 4)
    assert plant.router.json("hopperctl show")["dropped"]["untagged"] > before


def test_the_units_are_confined(plant):
    for guest, unit, limit in ((plant.router, "hopperd", 45), (plant.admin, "hopper-controller", 25)):
        print(guest.run(f"systemd-analyze security --threshold {limit} {unit}").splitlines()[-1])
        assert guest.run(f"systemd-analyze verify --man=no {unit}.service") == ""
        assert guest.run(f"systemctl show -P NRestarts {unit}") == "0"
    assert plant.admin.run("stat -c %U /proc/$(systemctl show -P MainPID hopper-controller)") == "hopper-controller"


def test_the_sandboxes_let_operators_look_in(plant):
    for guest, port in ((plant.router, 9253), (plant.admin, 9254)):
        request = r"printf 'GET /metrics HTTP/1.0\r\n\r\n' >&5"
        assert "\nhopper_" in guest.run(f"exec 5<>/dev/tcp/127.0.0.1/{port}; {request}; cat <&5")
    assert "10.0.2.21" in plant.router.run("hopperctl drops")
    for guest in plant.nodes:
        print(guest.attempt("hopperctl doctor")[1])


def test_hopperd_guards_its_hooks_from_inside_the_sandbox(plant):
    assert "hopper" not in plant.scada.run("tc filter show dev eth0 ingress"), "this kernel has tcx"
    before = plant.router.run("systemctl show -P MainPID hopperd")
    plant.router.run("ip link set dev eth2 xdpdrv off; ip link set dev eth2 xdpgeneric off")
    plant.router.run("timeout 60 sh -c 'until ip -d link show dev eth2 | grep hopper_xdp; do sleep 1; done'")
    assert plant.router.run("systemctl show -P MainPID hopperd") == before
    assert_enforced(plant)


def test_the_other_suite_and_site_links_work(plant):
    plant.admin.write("plant.yaml", WIDER.encode())
    plant.admin.run(f"hopper apply plant.yaml --wait 3m {STATE}; hopper rekey --control --wait 3m {STATE}")
    assert {epoch["suite"] for epoch in plant.admin.json(f"hopper keys {STATE}")["epochs"]} == {"speck-blake3"}
    states = {node["node"]: node["state"] for node in plant.admin.json(f"hopper status {STATE}")["nodes"]}
    assert [states[guest.name] for guest in plant.nodes] == ["current"] * 3
    assert plant.router.run("ip -o link show type macsec | wc -l") == "2"
    assert_enforced(plant)


def test_the_next_upgrade_loses_no_packet(plant):
    with losing_no_ping(plant):
        for guest in (plant.admin, *plant.nodes):
            with restarting(guest):
                guest.run(f"dpkg -i hopper-{'admin' if guest is plant.admin else 'node'}_*.deb")
    assert_enforced(plant)


def test_nodes_come_back_with_the_controller_off(plant):
    plant.admin.shut_down()
    plant.plc.shut_down()
    plant.scada.shut_down()
    plant.router.cut_power()
    for guest in plant.nodes:
        guest.start()
    for guest in plant.nodes:
        guest.wait_until_up()
        guest.run("systemctl is-system-running --wait")
        ready = int(guest.run("systemctl show -P ActiveEnterTimestampMonotonic hopperd"))
        assert 0 < ready < int(guest.run("systemctl show -P InactiveExitTimestampMonotonic systemd-networkd"))
    assert_enforced(plant)


def test_the_controller_comes_back_and_rekeys(plant):
    plant.admin.start()
    plant.admin.wait_until_up()
    plant.admin.run("systemctl is-system-running --wait; systemctl is-active hopper-controller")
    (before,) = (epoch["epoch"] for epoch in plant.plc.json("hopperctl show")["epochs"][:1])
    plant.admin.run(f"hopper rekey --wait 3m {STATE}")
    assert plant.plc.json("hopperctl show")["epochs"][0]["epoch"] > before
    assert_enforced(plant)


def test_removing_leaves_the_network_working(plant):
    (purge,) = commands("Removing")
    # What a policy without ARP leaves, here with a wrong address, and a hopperd that died while a port was closed.
    plant.router.run(
        "systemctl stop hopperd; ip neighbour replace 10.0.2.21 dev eth2 lladdr 2:0:0:0:0:9 proto 72 nud permanent;"
        "tc qdisc add dev eth2 clsact; tc filter add dev eth2 ingress pref 1 handle 0x6a7e bpf da bytecode '1,6 0 0 2'"
    )
    assert plant.scada.run("grep -c bpf_prog_.*_hopper_ /proc/kallsyms") != "0"
    for guest in plant.nodes:
        assert "still in the kernel" not in guest.run(purge)
        # `ip` and `tc` do not show what is attached by tcx.
        guest.run("timeout 60 sh -c 'while grep -m 1 bpf_prog_.*_hopper_ /proc/kallsyms; do sleep 1; done'")
        assert re.findall(".*(?:hopper|xdp|macsec).*", guest.run("ip -d link")) == []
        assert guest.run("find /sys/fs/bpf /var/lib /usr/sbin -name '*hopper*'") == ""
        assert guest.attempt("systemctl is-active hopperd")[1] == "inactive"
        if guest is plant.router:
            assert reaches(plant.scada, "plc"), "hosts that still tag get through a plain router"
    assert "/kernel/drivers/media/" in plant.plc.run("ls $(modinfo -n hopper)")
    assert reaches(plant.scada, "plc") and reaches(plant.plc, "scada") and reaches(plant.admin, "plc")


def test_purging_keeps_the_domain(plant):
    assert "/var/lib/hopper-domain was kept" in plant.admin.run(*commands("Removing"))
    assert plant.admin.attempt("systemctl is-active hopper-controller")[1] == "inactive"
    plant.admin.run("test ! -e /usr/lib/python3/dist-packages/hopper; dpkg -i hopper-admin_*.deb")
    assert plant.admin.json(f"hopper keys {STATE}")["domain"] == "plant"


def test_a_module_that_cannot_have_btf_is_installed_with_a_warning():
    folder = disk(PACKAGES, commands("A host")[0])
    with overlay(f"{folder}/upper:{BASE}", WORK / "no-image") as root:
        output = in_root(root, "rm /boot/vmlinuz-*; dpkg-reconfigure hopper-dkms")
        assert re.search("has no BTF.*cannot read /boot/vmlinuz", output), output
        assert in_root(root, "dkms status").strip().endswith("installed")
        assert in_root(root, "ls /lib/modules/*/updates/dkms").split() == ["hopper.ko"]


def test_the_tools_work_on_debians_own_libraries():
    folder = disk(PACKAGES, commands("The controller")[0])
    with overlay(f"{folder}/upper:{BASE}", WORK / "tools") as root:
        in_root(root, "hopper schema | cmp - /usr/share/hopper/policy.schema.json")
        in_root(root, "hopper report /usr/share/doc/hopper-admin/examples/hydro-plant.yaml -o report.html")
        assert "<svg" in (root / "root/report.html").read_text()
        in_root(root, "apt-get install tshark python3-scapy python3-msgpack python3-psycopg")
        assert "hopper.epoch" in in_root(root, "tshark -G fields | grep hopper")
        modules = "[m.name for m in pkgutil.walk_packages(hopper.__path__, 'hopper.')"
        modules += " if m.name not in ('hopper.__main__', 'hopper.libblake3')]"
        in_root(root, f'python3 -c "import hopper, pkgutil; list(map(__import__, {modules}))"')
