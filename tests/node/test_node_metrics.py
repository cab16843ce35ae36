"""hopperd's Prometheus metrics."""

import signal
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from hopper import __version__
from lab.machine import wait_until
from support import B4, SEALED, encode, epoch, flipped, tagged, udp
from support.hopperd import HELD, Site, start
from support.topology import Wire, bridge

REQUEST = b"GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n"


def connect(node, address="127.0.0.1", port=9253):
    client = node.socket(address, socket.SOCK_STREAM)
    client.connect((address, port))
    return client


def ask(node, *parts, **where):
    client, answer = connect(node, **where), b""
    for part in parts:
        client.sendall(part)
    while more := client.recv(1 << 16):
        answer += more
    client.close()
    return answer.decode()


def scrape(node, **where):
    head, body = ask(node, REQUEST[:9], REQUEST[9:], **where).split("\r\n\r\n")
    assert head.startswith("HTTP/1.1 200 OK\r\n")
    assert f"Content-Length: {len(body.encode())}\r\n" in head
    families = list(text_string_to_metric_families(body))
    assert all(family.name.startswith("hopper_node_") and family.documentation for family in families)
    samples = [sample for family in families for sample in family.samples]
    return {" ".join([one.name.removeprefix("hopper_node_"), *one.labels.values()]): one.value for one in samples}


def test_a_router_that_started_with_loopback_down(native):
    node, near, _ = bridge(native, attach=False)
    start(node, encode(HELD, serial=7, node='Süd "1" \\'))
    node.ip("link set dev lo up")
    near.send_all([tagged(udp())] * 3 + [flipped(tagged(udp()), -1)] * 2)
    node.run("hopperctl bypass --for 1m")
    near.send_all([udp()])
    assert wait_until(lambda: scrape(node)["would_drop_packets_total untagged"], 10)
    assert {name: value for name, value in scrape(node).items() if value} == {
        f"build_info {__version__}": 1,
        'info Süd "1" \\ plant none': 1,
        "keys_loaded": 1,
        "serial": 7,
        **{f"epoch data {which}": 5 for which in ("sending", "oldest", "newest")},
        "stage forwarder enforce": 1,
        "bypassed": 1,
        "passed_packets_total": 3,
        "dropped_packets_total bad_tag": 2,
        "would_drop_packets_total untagged": 1,
    }


def test_a_host_counts_bad_seals(native):
    wire = Wire(native)
    wire.host.ip("link set dev lo up")
    start(wire.host, encode(epoch(SEALED, addresses=[B4])))
    wire.tap.send_all([flipped(tagged(udp(), SEALED), -1)] * 2)
    assert wait_until(lambda: scrape(wire.host)["dropped_packets_total bad_seal"] == 2, 10)


def test_idle_and_wrong_clients_hold_nothing_up(native):
    site = Site(native)
    site.node.ip("link set dev lo up")
    idle = [connect(site.node) for _ in range(20)]
    idle[-1].sendall(b"GET /met")
    assert site.offer(HELD, serial=3).serial == 3
    for request, status in {
        b"GET /metrics?name=x HTTP/1.0\n\n": "200",
        b"GET /metricsx HTTP/1.1\r\n\r\n": "404",
        b"POST /metrics HTTP/1.1\r\n\r\n": "405",
        b"\n\n": "405",
        bytes(8192): "431",
    }.items():
        assert ask(site.node, request).split()[1] == status
    assert ask(site.node, b"HEAD" + REQUEST[3:]).endswith("close\r\n\r\n")
    assert idle[0].recv(1) == b""
    found = scrape(site.node)
    assert [found[name] for name in ("enrolled", "controller_up", "problem", "epoch control sending")] == [1, 1, 0, 1]
    assert "controller_contact_age_seconds" in found
    site.offer(HELD, serial=2)
    assert scrape(site.node)["problem"] == 1


def test_a_busy_port_is_a_warning_and_another_or_none_can_be_chosen(native):
    node = bridge(native, attach=False)[0]
    node.ip("link set dev lo up")
    node.write("/proc/sys/net/ipv6/conf/lo/disable_ipv6", b"0")
    holder = node.socket("127.0.0.1", socket.SOCK_STREAM, 9253)
    holder.listen()
    daemon = start(node, encode(HELD))
    assert "warning: cannot serve /metrics on 127.0.0.1:9253 yet: Address already in use" in node.output_of(daemon)
    holder.close()
    assert wait_until(lambda: "serving /metrics" in node.output_of(daemon), 10)
    assert scrape(node)["serial"] == 1
    node.finish(daemon, signal.SIGTERM)

    daemon = start(node, options="--metrics '[::1]:80'")
    assert scrape(node, address="::1", port=80)["serial"] == 1
    node.finish(daemon, signal.SIGTERM)
    start(node, options="--metrics off")
    assert node.run("ss -Hltn") == ""


@pytest.mark.parametrize("text", ["9253", ":9253", "localhost:9253", "127.0.0.1:0", "127.0.0.1:65536", "::1:9253"])
def test_a_wrong_address_is_quoted(native, text):
    status, output = native.root.attempt(f"hopperd --metrics {text}")
    assert (status, f'not "{text}"' in output) == (2, True)
