"""A relay's bundle, and the keys with which the ends of links dial it. docs/relays.md has the reasons."""

from collections.abc import Iterator
from hashlib import blake2b

from hopper.bundle import LINK_KEY_SIZE, Bundle, Relay
from hopper.domain.model import Domain, Epoch
from hopper.keys.control_keys import ControlEpoch
from hopper.util import prose

_OF_CONTROL_EPOCH = 1 << 31


def bundle(domain: Domain, name: str) -> Bundle:
    """No rekey and no change of links outdates it."""
    relay = domain.settings.relays[name]
    made = Bundle(domain.name, domain.identifier, name, domain.serial, domain.settings.mtu, {}, [])
    made.relay = Relay(relay.address, relay.port, _secret(domain, name))
    return made


def keys(domain: Domain, epoch: Epoch | ControlEpoch, node: str) -> dict[int, bytes]:
    """By the identifier of each of the node's links that has a relay. With a controller, data epochs have none."""
    is_control = isinstance(epoch, ControlEpoch)
    if domain.settings.controller and not is_control:
        return {}
    generation = (epoch.number | _OF_CONTROL_EPOCH * is_control).to_bytes(4)
    return {
        link.identifier: _derive(
            _secret(domain, link.relay), b"HOPPER relay key", bytes([at]) + link.identifier.to_bytes(4) + generation
        )
        for link, at in domain.settings.links_of(node)
        if link.relay
    }


def cautions(old: Domain, new: Domain) -> Iterator[str]:
    """What a change of policy needs done by hand, since no controller reaches a relay."""
    before, after = old.settings, new.settings
    dialled = {link.name: link.relay for link in before.links}
    for name, relay in after.relays.items():
        was = before.relays.get(name)
        if was and (was.port, len(was.address)) != (relay.port, len(relay.address)):
            yield f"relay {name} needs a new bundle; run 'hopper bundle {name}', load it there, and restart hopperd"
        staying = [link.name for link in after.links if link.relay == name and link.name in dialled]
        if after.controller and (cut := [link for link in staying if dialled[link] != name or was != relay]):
            yield (
                f"this interrupts {prose.names(cut)}; an end that reaches the controller only that way may not hear "
                "of it, and then needs 'hopper enrol --again'"
            )
        if was and before.controller and not after.controller:
            yield (
                f"relay {name} will refuse the ends' keys of a domain with no controller; once they have their new "
                "bundles, run 'hopperctl unload' there, load its bundle again, and restart hopperd"
            )


def _secret(domain: Domain, name: str) -> bytes:
    return _derive(domain.secret, b"HOPPER relay secret", name.encode())


def _derive(key: bytes, label: bytes, data: bytes) -> bytes:
    return blake2b(label + b"\0" + data, key=key, digest_size=LINK_KEY_SIZE).digest()
