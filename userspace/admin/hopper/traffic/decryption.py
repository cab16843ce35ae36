"""Decrypts captured frames with a domain's live epochs."""

from functools import lru_cache

from hopper import frames
from hopper.domain import Domain
from hopper.packets.parsing import parse, split
from hopper.packets.verdicts import envelope_of
from hopper.protocol import DATA_EPOCHS, Flow, FreeBits, flow_keys

_FLOWS_REMEMBERED = 4096


class Keyring:
    def __init__(self, domain: Domain) -> None:
        self._broadcasts = {address for address, group in domain.groups.items() if group.broadcast}
        self._epochs = {epoch.number % DATA_EPOCHS: epoch for epoch in domain.epochs}
        self._keys = lru_cache(_FLOWS_REMEMBERED)(self._derive)

    def decrypt(self, frame: bytes) -> bytes | None:
        """The plain frame. None if its epoch is not live, or its seal does not hold."""
        try:
            tagged = parse(split(frame), self._broadcasts)
            if not (epoch := self._epochs.get(tagged.epoch)):
                return None
            keys = self._keys(tagged.epoch, tagged.flow, envelope_of(tagged, epoch.parameters).free_bits)
            return frames.decrypt(frame, epoch.parameters, keys, broadcasts=self._broadcasts)
        except ValueError:
            return None

    def _derive(self, wire_number: int, flow: Flow, free_bits: FreeBits) -> list[bytes]:
        epoch = self._epochs[wire_number]
        return flow_keys(epoch.parameters.suite, epoch.root_keys, flow, free_bits=free_bits)
