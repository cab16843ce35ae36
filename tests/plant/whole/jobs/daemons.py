"""DHCP, DNS, NTP, SNMP, SSH and traceroute, from the Debian packages that `make test-plant` installs or unpacks."""

import signal
import sysconfig

from lab import ROOT
from lab.machine import wait_until
from plant.whole.jobs import common, needs, values
from plant.whole.network import AT, POOL

_UNPACKED = f"{ROOT}/build/plant/root/usr"
_SNMP = (
    "env MIBS= SNMPCONFPATH=/var/lib/snmp SNMP_PERSISTENT_DIR=/var/lib/snmp"
    f" LD_LIBRARY_PATH={_UNPACKED}/lib/{sysconfig.get_config_var('MULTIARCH')}"
)
_COLD_START = "3.6.1.6.3.1.1.5.1"
_LOCATION = "1.3.6.1.2.1.1.6.0"
# Without -x, chronyd would set the clock of the whole machine.
_CHRONYD = f"{_UNPACKED}/sbin/chronyd -x -u root"
_CHRONY_FILES = "'pidfile /var/lib/chronyd.pid' 'cmdport 0' 'bindcmdaddress /'"
_SSHD = """\
HostKey /var/lib/host-key
AuthorizedKeysFile /var/lib/authorized
AuthenticationMethods publickey
StrictModes no
PidFile none
"""
_ACCOUNTS = b"root:*:0:0::/:/bin/false\nsshd:*:100:65534::/:/bin/false\nengineer:*:1000:65534::/var/lib:/bin/sh\n"


@needs("laptops services udp/53", "historian services udp/53")
def dnsmasq(plant):
    plant["services"].start(
        "dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --no-ping --dhcp-leasefile=/var/lib/leases"
        f" --dhcp-range={','.join(POOL)} --dhcp-sequential-ip --dhcp-option=option:router,10.0.2.1"
        f" --host-record=plc-1.plant,{AT['plc-1']}",
        ready="IP range",
    )

    def work():
        common.lease(plant)
        for name in ("laptop", "historian"):
            assert AT["plc-1"] in plant[name].run(f"busybox nslookup -type=a plc-1.plant {AT['services']}")

    return work


@needs("historian services udp/123", "plc-2 services udp/123")
def chrony(plant):
    plant["services"].start(f"{_CHRONYD} -d {_CHRONY_FILES} 'local stratum 8' allow", ready="Disabled control")
    query = f"{_CHRONYD} -Q -t 20 {_CHRONY_FILES} 'server {AT['services']} iburst maxsamples 1'"

    def work():
        for name in ("historian", "plc-2"):
            assert "System clock wrong by" in plant[name].run(query)

    return work


@needs("services ups udp/161", "ups services udp/162")
def snmp(plant):
    """The UPS starts anew in each round, and says so in a trap."""
    ups, manager = plant["ups"], plant["services"]
    manager.write("/var/lib/traps.conf", b"authCommunity log plant\n")
    traps = manager.start(f"{_SNMP} {_UNPACKED}/sbin/snmptrapd -f -n -Lo -C -c /var/lib/traps.conf", ready="NET-SNMP")

    def work():
        room, before = f"room-{next(values)}", manager.output_of(traps).count(_COLD_START)
        settings = f"rocommunity plant\nsysLocation {room}\ntrap2sink {AT['services']} plant\n"
        ups.write("/var/lib/agent.conf", settings.encode())
        agent = ups.start(f"{_SNMP} {_UNPACKED}/sbin/snmpd -f -Lo -I -smux -C -c /var/lib/agent.conf", ready="NET-SNMP")
        assert room in manager.run(f"{_SNMP} snmpget -v 2c -c plant {AT['ups']} {_LOCATION}")
        assert wait_until(lambda: manager.output_of(traps).count(_COLD_START) > before, 20)
        ups.finish(agent, signal.SIGTERM)

    return work


@needs("office historian tcp/22")
def ssh(plant):
    server, client = plant["historian"], plant["office"]
    for node, key in ((server, "host-key"), (client, "key")):
        node.run(f"ssh-keygen -q -t ed25519 -N '' -f /var/lib/{key}")
    server.write("/var/lib/authorized", client.read("/var/lib/key.pub"))
    client.write("/var/lib/known", f"{AT['historian']} ".encode() + server.read("/var/lib/host-key.pub"))
    server.write("/var/lib/sshd.conf", _SSHD.encode())
    server.write("/var/lib/passwd", _ACCOUNTS)
    # sshd needs an account and a folder of its own, which only it gets to see.
    server.start(
        "unshare --mount sh -ec 'mount --bind /var/lib/passwd /etc/passwd; mount -t tmpfs run /run; mkdir /run/sshd;"
        f" exec {_UNPACKED}/sbin/sshd -D -e -f /var/lib/sshd.conf'",
        ready="listening",
    )
    options = "-F none -i /var/lib/key -o UserKnownHostsFile=/var/lib/known -o BatchMode=yes -o ConnectTimeout=20"

    def work():
        report = f"shift {next(values)}\n" * 20_000
        server.write("/var/lib/report", report.encode())
        assert client.run(f"ssh {options} engineer@{AT['historian']} cat report") == report

    return work


@needs(*common.TRACES)
def traceroute(plant):
    return lambda: common.check_traces(plant, "traceroute")
