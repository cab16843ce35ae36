"""A relay on the running kernel. The tests play the ends."""

import random
import signal
import socket
from dataclasses import replace

import pytest

from hopper.bundle import encode
from support import epoch
from support.hopperd import soon, start
from support.relay import HAS_PEER, MACSEC, OUTDATED, PLACED, End, Hub, wrapped

UDP_SEGMENT = 103


@pytest.fixture
def hub(native_machine, request):
    with native_machine.scope():
        yield Hub(native_machine, getattr(request, "param", "192.0.2."))


@pytest.mark.parametrize("hub", ["192.0.2.", "fd00::"], indirect=True)
def test_it_joins_the_ends_of_each_link_and_counts_the_rest(hub):
    a, b, c, d = End(hub, 1, 0), End(hub, 1, 1, host=3), End(hub, 2, 0), End(hub, 2, 1)
    for end in (a, b, c):
        end.arrive()
    assert (a.ask(a.dial()).flags, c.ask(c.dial()).flags) == (PLACED | HAS_PEER, PLACED)
    c.socket.send(wrapped(2, MACSEC, b"too early"))
    d.arrive()
    c.socket.send(wrapped(1, MACSEC, b"into the other link"))
    hub.socket().send(wrapped(1, MACSEC, b"from a stranger"))
    a.socket.send(wrapped(1, b"\x08\0", b"plaintext"))
    a.socket.send(b"short")
    assert a.reaches(b) and b.reaches(a) and c.reaches(d) and d.reaches(c)
    assert hub.drops() == {"no_peer": 1, "unknown_sender": 2, "malformed": 2}
    assert "link 2, end 1" in (shown := hub.node.run("hopperctl show")) and "forwarded: 4" in shown
    assert "it joins the ends of 2 links" in hub.node.run("hopperctl doctor")


def test_only_an_end_itself_can_move_its_traffic(hub):
    a, b, stranger = End(hub, 1, 0), End(hub, 1, 1), hub.socket(3)
    recorded, first = a.arrive(), a.socket
    b.arrive()
    a.socket = hub.socket(3)
    a.arrive()
    for restart in (lambda: None, hub.restart):
        restart()
        raced = a.dial(a.ask(a.dial()).cookie)
        for dial, through in ((recorded, first), (recorded, stranger), (raced, stranger)):
            assert not a.ask(dial, through).flags & PLACED
    # With the right cookie for the stranger's place, and the key of the other end or of another link.
    for thief in (End(hub, 1, 1), End(hub, 2, 0)):
        thief.link, thief.ticket = a.link, a.ticket
        stranger.send(thief.dial(a.ask(recorded, stranger).cookie))
    assert soon(lambda: hub.drops() == {"bad_proof": 2})
    assert hub.places() == {(1, 0): a.port, (1, 1): b.port} and b.reaches(a)


def test_traffic_outlives_hopperd_and_a_replaced_end_stays_out_after_a_power_cut(hub):
    old, new, peer = End(hub, 1, 0), End(hub, 1, 0, generation=2), End(hub, 1, 1)
    for end in (old, peer, new):
        end.arrive()
    hub.node.run("tc qdisc delete dev eth0 clsact")
    # One round of hopperd's stores the generations, and puts the filter back.
    assert soon(lambda: hub.places())
    hub.node.finish(hub.daemon, signal.SIGKILL)
    assert peer.reaches(new) and "no hopperd answers" in hub.node.attempt("hopperctl doctor")[1]
    hub.daemon = start(hub.node)
    assert peer.reaches(new)

    hub.restart("tc qdisc delete dev eth0 clsact")
    assert not hub.places() and old.ask(old.dial()).flags == OUTDATED
    for end in (peer, new):
        end.arrive()
    assert peer.reaches(new) and hub.drops() == {"old_key": 1}
    hub.node.run("hopperctl unload")
    assert soon(lambda: "stopped relaying" in hub.node.output_of(hub.daemon))
    assert not hub.node.run("tc filter show dev eth0 ingress; ls /var/lib/hopper")


def test_a_stop_right_after_a_dial_keeps_its_generation(hub):
    End(hub, 1, 0, generation=2).arrive()
    assert not hub.node.finish(hub.daemon, signal.SIGTERM)[0]
    hub.daemon, old = start(hub.node), End(hub, 1, 0)
    assert old.ask(old.dial()).flags & OUTDATED

    End(hub, 1, 0, generation=3).arrive()
    hub.node.run("hopperctl unload")
    hub.node.finish(hub.daemon, signal.SIGTERM)
    assert not hub.node.run("ls /var/lib/hopper")


def test_what_does_not_fit_is_counted(hub):
    a, b = End(hub, 1, 0), End(hub, 1, 1)
    for end in (a, b):
        end.arrive()
    a.socket.send(wrapped(1, MACSEC, bytes(2000)))
    assert a.reaches(b) and hub.drops() == {"too_big": 1}
    hub.node.ip("link set lo up")
    page = hub.node.socket("127.0.0.1", socket.SOCK_STREAM)
    page.connect(("127.0.0.1", 9253))
    page.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
    assert b'relay_packets_total{verdict="too_big"} 1\n' in page.recv(1 << 16, socket.MSG_WAITALL)


@pytest.mark.parametrize("hub", ["192.0.2.", "fd00::"], indirect=True)
def test_frames_that_an_offload_has_merged_stay_in_their_link(hub):
    a, b, c, d = End(hub, 1, 0), End(hub, 1, 1), End(hub, 2, 0), End(hub, 2, 1)
    c.socket = a.socket
    for end in (a, b, c, d):
        end.arrive()
    hub.sites.run("ethtool -K eth0 tx on tx-udp-segmentation on")
    size = len(a.dial())
    first, second, other = (wrapped(link, MACSEC, random.randbytes(size - 22)) for link in (1, 1, 2))
    a.socket.setsockopt(socket.SOL_UDP, UDP_SEGMENT, size)
    for stray in (other, wrapped(1, b"\x08\0", b"plaintext"), a.dial()):
        a.socket.send(second + stray)
    a.socket.send(first + second)
    assert [b.socket.recv(999), b.socket.recv(999)] == [first, second]
    assert hub.drops() == {"merged": 6} and hub.node.show()["relay"]["forwarded"] == 2
    assert "rx-udp-gro-forwarding off" in hub.node.attempt("hopperctl doctor")[1]


@pytest.mark.parametrize("hub", ["192.0.2.", "fd00::"], indirect=True)
def test_doctor_names_an_end_to_which_no_route_leads(hub):
    End(hub, 1, 0).arrive()
    hub.node.ip(f"route add unreachable {hub.network}2")
    status, said = hub.node.attempt("hopperctl doctor")
    assert status and f"no route leads to end 0 of link 1 at {hub.network}2" in said


def test_places_last_as_long_as_the_secret_that_they_were_proved_with(hub):
    End(hub, 1, 0).arrive()
    hub.node.finish(hub.daemon, signal.SIGKILL)
    hub.node.load(encode(replace(hub.bundle, serial=2)))
    assert hub.places()
    hub.node.load(encode(replace(hub.bundle, node="hub-2", relay=replace(hub.bundle.relay, secret=bytes(32)))))
    start(hub.node)
    assert not hub.places()


def test_unload_stops_a_relay_that_has_lost_its_files(hub):
    hub.node.finish(hub.daemon, signal.SIGKILL)
    assert not hub.node.run("rm /var/lib/hopper/bundle; hopperctl unload; tc filter show dev eth0 ingress")


def test_a_relay_takes_no_bundle_with_keys(hub):
    hub.node.write("/var/lib/given", encode(replace(hub.bundle, epochs=[epoch(held=[0])])))
    status, said = hub.node.attempt("hopperctl load /var/lib/given")
    assert status and "damaged" in said
