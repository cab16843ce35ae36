"""The controller's unit on a database, as docs/standby.md sets it up, with Debian's own PostgreSQL and psycopg."""

import pytest
from guests import Guest, disk
from tutorial import PACKAGES, POLICY, needs_the_packages

pytestmark = needs_the_packages

HOME, URL = "/var/lib/hopper-domain", "postgresql://hopper@127.0.0.1/hopper"
ENVIRONMENT = f"export HOPPER_STATE_KEY={HOME}/state.key PGPASSFILE={HOME}/pgpass"
MORE = "python3-psycopg python3-msgpack postgresql keepalived curl"


@pytest.fixture(scope="module")
def admin():
    guest = Guest("standby", disk(PACKAGES, f"apt install ./hopper-admin_*.deb {MORE}"), [])
    guest.start()
    try:
        guest.wait_until_up()
        guest.run("systemctl is-system-running --wait || true")
        guest.write("plant.yaml", POLICY.encode())
        yield guest
    finally:
        guest.cut_power()


def until(guest, command):
    guest.run(f"for _ in $(seq 300); do {command} && exit; sleep 1; done; exit 1")


def test_the_unit_leads_from_its_sandbox_and_keepalived_brings_it_the_address(admin):
    until(admin, "pg_isready")
    admin.run("runuser -u postgres -- psql -c \"CREATE ROLE hopper LOGIN PASSWORD 'words'\"")
    admin.run("runuser -u postgres -- createdb --owner hopper hopper")
    admin.run(f"hopper apply plant.yaml --state {HOME}; umask 077; echo '*:*:*:hopper:words' >{HOME}/pgpass")
    admin.run(f"{ENVIRONMENT}; hopper move --state {HOME} --to {URL}; rm {HOME}/state.db")
    admin.run(f"echo STATE={URL} >/etc/default/hopper-controller")
    admin.run("ip link add eth0 up type veth peer name other; ip link set other up")
    admin.run("ip address add 10.0.1.4/24 dev eth0")
    example = "/usr/share/doc/hopper-admin/examples/keepalived.conf"
    admin.run(f"sed s/10.0.9.5/10.0.1.5/ {example} >/etc/keepalived/keepalived.conf")
    admin.run("systemctl restart hopper-controller keepalived")
    until(admin, "journalctl -u hopper-controller | grep 'is listening'")
    assert "rekey" in admin.run(f"{ENVIRONMENT}; hopper rekey --wait 3m --state {URL}; hopper log --state {URL}")
    assert admin.run("systemctl show -P NRestarts hopper-controller") == "0"


def test_the_unit_stays_stopped_after_a_permanent_error(admin):
    admin.run(f"printf %064d 0 >{HOME}/state.key; systemctl restart hopper-controller")
    until(admin, "systemctl is-failed hopper-controller")
    assert "is not this database's key" in admin.run("sleep 12; journalctl -u hopper-controller")
    assert admin.run("systemctl show -P NRestarts -P ActiveState hopper-controller").split() == ["0", "failed"]
