"""The controller's allowance for each node."""

from collections import Counter
from unittest.mock import Mock

from hopper.control import kiss
from hopper.control.associations import ControlChannel, Line
from hopper.control.wire import Sender
from hopper.state.store import Installation

KEY = bytes(32)


def test_a_node_gets_fifty_messages_a_second_and_uses_up_no_others():
    channel, nodes = ControlChannel(Mock(dropped=Counter())), {}
    for name in (b"talkative", b"quiet"):
        secrets = name[:8].ljust(8), KEY, bytes(16), bytes(16)
        installation = Installation(secrets[0], name.decode(), 1, False, 0, KEY)
        channel.lines[secrets[0]] = Line(installation, association=kiss.Association(*secrets))
        nodes[name] = kiss.Association(*secrets, as_node=True)

    def admitted(name, count, now):
        return sum(bool(channel.admit(Sender(name, 129), nodes[name].seal(b"report"), now)) for _ in range(count))

    assert 99 <= admitted(b"talkative", 150, 10) <= 100
    assert 49 <= admitted(b"talkative", 70, 11) <= 51
    assert admitted(b"quiet", 5, 11) == 5
    assert channel.wire.dropped["rate_limited"] >= 69


def test_a_node_at_its_old_address_does_not_use_up_the_allowance_of_the_new_owner():
    channel, place = ControlChannel(Mock(dropped=Counter())), Sender(b"addr", 129)
    admitted = []
    for identifier, source in ((b"previous", b"else"), (b"rightful", place.address)):
        secrets = identifier, KEY, bytes(16), bytes(16)
        installation = Installation(identifier, identifier.decode(), 1, False, 0, KEY)
        channel.lines[identifier] = Line(installation, association=kiss.Association(*secrets), source=source)
        node = kiss.Association(*secrets, as_node=True)
        admitted.append(sum(bool(channel.admit(place, node.seal(b"report"), 10)) for _ in range(120)))
    assert 99 <= min(admitted) <= max(admitted) <= 100
