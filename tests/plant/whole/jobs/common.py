"""The jobs of both forms."""

from ipaddress import ip_address

from lab.machine import wait_until
from plant.whole.jobs import call, needs, values
from plant.whole.network import AT, EDGE_WAN, FLOATING, POOL, PUBLISHED_PORT

_KEEPALIVED = f"""\
track_file fault {{
    file /var/lib/fault
    init_file 0
}}
vrrp_instance scada {{
    interface eth0
    version 3
    virtual_router_id 12
    priority 250
    nopreempt
    advert_int 1
    track_file {{
        fault weight 0
    }}
    virtual_ipaddress {{
        {FLOATING}/24
    }}
    virtual_routes {{
        src {FLOATING} 10.0.2.0/24 via 10.0.1.1
    }}
}}
"""
_ON_LEASE = b"""\
#!/bin/sh
[ "$1" != bound ] || { ip address add "$ip/$mask" dev eth0; ip route add default via "$router"; }
"""


@needs()
def ospf(plant):
    def work():
        network = f"10.7.{next(values)}.0/24"
        plant["r2"].ip(f"address add {network.replace('.0/', '.1/')} dev lo")
        assert wait_until(lambda: plant.has_route("r1", network), 30)

    return work


@needs()
def failover(plant):
    """The active half speaks to the field from the floating address."""
    for name in ("scada-a", "scada-b"):
        plant[name].write("/var/lib/keepalived.conf", _KEEPALIVED.encode())
        # Its own PID namespace takes keepalived's child along when the node goes.
        plant[name].start(
            "unshare --pid --kill-child keepalived -nlGP -f /var/lib/keepalived.conf"
            " -p /var/lib/main.pid -r /var/lib/vrrp.pid"
        )

    def work():
        assert wait_until(plant.active_half, 30)
        failing = plant.active_half()
        plant[failing].write("/var/lib/fault", b"1")
        assert wait_until(lambda: plant.active_half() not in (failing, None), 30)
        plant[failing].write("/var/lib/fault", b"0")

    return work


def lease(plant):
    """Another laptop takes the place of the last, and must get another address of the pool."""
    laptop, before = plant["laptop"], plant.addresses("laptop")
    laptop.ip("address flush dev eth0", f"link set dev eth0 address 02:00:00:00:01:{next(values):02x}")
    laptop.write("/var/lib/on-lease", _ON_LEASE)
    laptop.run("chmod +x /var/lib/on-lease; busybox udhcpc -fqn -t 10 -T 1 -s /var/lib/on-lease")
    (address,) = plant.addresses("laptop")
    assert ip_address(POOL[0]) <= ip_address(address) <= ip_address(POOL[1]) and [address] != before


def check_traces(plant, program):
    """From a host and from behind a delegate."""
    for name, hops in (
        ("admin", ["10.0.1.1", "10.0.5.2", AT["plc-1"]]),
        ("laptop", ["10.0.2.1", "10.0.5.1", AT["historian"]]),
    ):
        output = plant[name].run(f"{program} -n -q 1 -m 4 -w 5 {hops[-1]}")
        assert [line.split()[1] for line in output.splitlines()[1:]] == hops, output


TRACES = "admin plc-1 udp/33434-33534", "laptops historian udp/33434-33534"


@needs("plc-1 historian tcp/1883", "historian cloud tcp/443")
def container(plant):
    """A broker behind the historian's NAT, with a published port. Its way to the cloud leads through two NATs."""
    inside = plant["container"]
    inside.write("/var/lib/mosquitto.conf", f"listener {PUBLISHED_PORT}\nallow_anonymous true\nuser root\n".encode())
    inside.start("mosquitto -c /var/lib/mosquitto.conf", ready="running")

    def work():
        value = next(values)
        plant["plc-1"].run(f"timeout 20 mosquitto_pub -h {AT['historian']} -q 1 -r -t level -m {value}")
        assert inside.run("mosquitto_sub -h 127.0.0.1 -t level -C 1 -W 20") == f"{value}\n"
        assert call(inside, AT["cloud"], plant["cloud"], 443) == EDGE_WAN

    return work


@needs("admin plc-2 ping", "services ups ping", "admin cloud ping")
def ping(plant):
    def work():
        for name, target in (("admin", "plc-2"), ("services", "ups"), ("admin", "cloud")):
            plant[name].run(f"ping -c 1 -W 10 {AT[target]}")

    return work
