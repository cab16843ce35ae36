"""What a forwarder and a receiver make of a frame, as far as that takes no memory of earlier ones."""

from collections.abc import Collection, Iterable, Mapping

from hopper.bundle import BundleEpoch
from hopper.packets.headers import FIRST_ETHER_TYPE
from hopper.packets.parsing import Frame, Tagged, is_tagged, need, parse, split
from hopper.packets.tags import Envelope, free_bits_in, is_laid_out
from hopper.protocol import DATA_EPOCHS, Parameters, cut, flow_keys, sender_keys
from hopper.util.prefixes import join


class _Dropped(Exception):
    """Its argument is the reason."""


def envelope_of(tagged: Tagged, parameters: Parameters) -> Envelope:
    """Makes the checks that need the epoch's parameters. ValueError means malformed."""
    tag, flow = tagged.tag, tagged.flow
    need(is_laid_out(parameters, tag), "the tag's length or padding is not its epoch's")
    free_bits, is_data = free_bits_in(parameters, tag), tagged.epoch < DATA_EPOCHS
    need(not tagged.encrypted or (parameters.sealed and is_data), "encrypted in an epoch that cannot be")
    if any(free_bits):
        need(is_data and len(flow.receiver) != 6, "free bits in a control epoch or in Ethernet mode")
        need(max(free_bits) < 8 * len(flow.receiver), "as many free bits as the address has")
        need(not (tagged.to_group and free_bits[0]), "free bits in a group's address")
    return Envelope(parameters, tagged.header, flow.receiver, flow.sender, free_bits, tagged.to_group)


def _admit(frame: bytes, live: Mapping[int, Parameters], broadcasts: Collection[bytes]) -> tuple[Tagged, Envelope]:
    """The checks that come before any key."""
    _drop_if(not is_tagged(frame), "untagged")
    try:
        tagged = parse(split(frame), broadcasts)
        _drop_if(tagged.epoch not in live, "unknown_epoch")
        return tagged, envelope_of(tagged, live[tagged.epoch])
    except ValueError:
        raise _Dropped("malformed") from None


def _drop_if(condition: bool, reason: str) -> None:
    if condition:
        raise _Dropped(reason)


def verify(
    frame: Frame, epochs: Mapping[int, tuple[Parameters, Mapping[int, bytes]]], *, broadcasts: Collection[bytes] = ()
) -> str | None:
    """A forwarder's verdict, with no legacy rules: None to pass, or the reason to drop.

    `epochs` maps the epoch byte on the wire to the parameters and to the root keys held, by index.
    """
    try:
        tagged, envelope = _admit(bytes(frame), {byte: held[0] for byte, held in epochs.items()}, broadcasts)
    except _Dropped as dropped:
        return str(dropped)
    parameters, held = epochs[tagged.epoch]
    roots = {index: key for index, key in held.items() if index < parameters.macs}
    if not roots:
        return "no_key"
    # No control flow is configured here, so nothing is valid under a control epoch.
    if tagged.epoch >= DATA_EPOCHS or (not tagged.encrypted and tagged.has_wrong_port(tagged.payload)):
        return "wrong_port"
    keys = flow_keys(parameters.suite, roots.values(), tagged.flow, free_bits=envelope.free_bits)
    return None if envelope.macs_hold(dict(zip(roots, keys, strict=True)), tagged.tag, tagged.payload) else "bad_tag"


def receive(frame: Frame, epochs: Iterable[BundleEpoch], *, broadcasts: Collection[bytes] = ()) -> str | None:
    """The verdict of a receiver that holds these data epochs, up to `revoked`: None to deliver, or the reason."""
    live = {epoch.number % DATA_EPOCHS: epoch for epoch in epochs}
    try:
        tagged, envelope = _admit(bytes(frame), {byte: epoch.parameters for byte, epoch in live.items()}, broadcasts)
        _receive(tagged, envelope, live[tagged.epoch])
    except _Dropped as dropped:
        return str(dropped)
    return None


def _receive(tagged: Tagged, envelope: Envelope, epoch: BundleEpoch) -> None:
    flow, free_bits, parameters = tagged.flow, envelope.free_bits, epoch.parameters
    flow = flow._replace(receiver=cut(flow.receiver, free_bits[0]), sender=cut(flow.sender, free_bits[1]))
    keyed = flow._replace(receiver=join(flow.receiver, free_bits[0]), sender=join(flow.sender, free_bits[1]))
    held = _receiver_keys(epoch, keyed.receiver)
    _drop_if(not held, "no_key")
    _drop_if(_is_no_frame(tagged) or (not tagged.encrypted and tagged.has_wrong_port(tagged.payload)), "wrong_port")
    keys = sender_keys(parameters.suite, list(held.values()), flow, free_bits=free_bits)
    of_macs = {index: key for index, key in zip(held, keys, strict=True) if index < parameters.macs}
    _drop_if(not envelope.macs_hold(of_macs, tagged.tag, tagged.payload), "bad_tag")
    _drop_if(not envelope.seal_holds(keys, tagged.tag, tagged.payload), "bad_seal")
    if tagged.encrypted:
        plain = envelope.crypt(keys, tagged.payload)
        try:
            tagged.check_transport(plain)
        except ValueError:
            raise _Dropped("malformed") from None
        _drop_if(tagged.has_wrong_port(plain), "wrong_port")
    _drop_if(keyed in epoch.revoked, "revoked")


def _receiver_keys(epoch: BundleEpoch, address: bytes) -> dict[int, bytes]:
    """By rising index."""
    return dict(enumerate(epoch.receivers.get(address, ()))) or dict(sorted(epoch.groups.get(address, {}).items()))


def _is_no_frame(tagged: Tagged) -> bool:
    """Whether Ethernet mode claims a port from which the original frame cannot be rebuilt."""
    port = tagged.flow.port
    if len(tagged.flow.receiver) != 6:
        return False
    return port < FIRST_ETHER_TYPE if port else len(tagged.payload) - 2 >= FIRST_ETHER_TYPE
