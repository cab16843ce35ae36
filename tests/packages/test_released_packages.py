"""From the last release's packages to these, with apt and under traffic. The tests go in order."""

import re
import shutil
from pathlib import Path

import pytest
from guests import BASE, WORK, in_root, overlay
from tutorial import (
    PACKAGES,
    POLICY,
    STATE,
    assert_enforced,
    commands,
    installed,
    losing_no_ping,
    needs_the_packages,
    restarting,
    set_up,
)

from hopper import __version__
from lab import ROOT

pytestmark = needs_the_packages

UPGRADE, *MIGRATION = commands("Upgrading")


@pytest.fixture(scope="module")
def plant():
    with installed(Path(ROOT, "build/released-deb")) as plant:
        set_up(plant, re.sub("crypto: .*\n", "", POLICY))
        yield plant


def hand_over(guest, debs):
    """A guest reaches no mirror, so the new dependencies are downloaded on a copy of its disk, for apt's cache."""
    with overlay(f"{guest.folder}/upper:{BASE}", WORK / "downloads") as root:
        in_root(root, "rm hopper-*.deb")
        for deb in debs:
            shutil.copy(deb, root / "root")
        in_root(root, f"{UPGRADE} --download-only")
        for deb in (*debs, *root.glob("var/cache/apt/archives/*.deb")):
            shutil.copy(deb, guest.inbox)
    guest.run("rm hopper-*.deb; mount -t 9p inbox /mnt")
    guest.run("cp /mnt/hopper-* .; cp /mnt/* /var/cache/apt/archives; umount /mnt")


def versions(guest):
    listing = guest.run("dpkg-query -W -f '${Package} ${Version}\\n' 'hopper-*'")
    return dict(line.split() for line in listing.splitlines() if len(line.split()) == 2)


def test_the_last_release_protects_the_plant(plant):
    assert {version for guest in (plant.admin, *plant.nodes) for version in versions(guest).values()} == {"0.1.0"}
    assert_enforced(plant)


def test_apt_upgrades_each_machine_and_no_packet_is_lost(plant):
    for guest in (plant.admin, *plant.nodes):
        hand_over(guest, [deb for deb in PACKAGES.glob("*.deb") if "dkms" not in deb.name])
    with losing_no_ping(plant):
        for guest in (plant.router, plant.admin, plant.scada, plant.plc):
            with restarting(guest):
                guest.run(UPGRADE)
        plant.admin.run(f"hopper rekey --wait 3m {STATE}")
    assert versions(plant.admin) == {"hopper-admin": __version__}
    assert versions(plant.scada) == {"hopper-node": __version__}
    releases = {node["node"]: node["release"] for node in plant.admin.json(f"hopper status {STATE}")["nodes"]}
    assert [releases[guest.name] for guest in plant.nodes] == [__version__] * 3
    assert_enforced(plant)


def test_dkms_replaces_the_module_on_the_disk_and_no_packet_is_lost(plant):
    """An emulated compiler takes minutes, so the router keeps its old module, as an operator may."""
    hand_over(plant.plc, list(PACKAGES.glob("*.deb")))
    with losing_no_ping(plant):
        assert "has no BTF" not in plant.plc.run(UPGRADE)
    assert versions(plant.plc) == {"hopper-node": __version__, "hopper-dkms": __version__}
    assert re.fullmatch(f"hopper/{__version__}, .*: installed.*", plant.plc.run("dkms status 2>/dev/null"))


def test_the_new_suite_waits_for_a_reboot_into_the_new_module(plant):
    plant.admin.write("plant.yaml", POLICY.encode())
    status, refusal = plant.admin.attempt(MIGRATION[0])
    assert status and re.findall(r"(\w+) \(release", refusal) == ["plc"], refusal
    plant.plc.shut_down()
    plant.plc.start()
    plant.plc.wait_until_up()
    plant.plc.run("systemctl is-system-running --wait")
    assert_enforced(plant)
    plant.admin.run(f"timeout 300 sh -c 'until hopper apply plant.yaml --dry-run {STATE}; do sleep 5; done'")
    with losing_no_ping(plant):
        for command in MIGRATION:
            plant.admin.run(command)
    assert {epoch["suite"] for epoch in plant.admin.json(f"hopper keys {STATE}")["epochs"]} == {"siphash-chacha20"}
