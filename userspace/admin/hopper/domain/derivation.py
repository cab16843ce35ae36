"""The keys of one data epoch, derived as they are needed."""

from collections.abc import Callable, Iterable

from hopper.domain.model import Epoch
from hopper.protocol import Flow, keys_of_senders, receiver_keys
from hopper.util import prefixes


class Deriver:
    def __init__(self, epoch: Epoch) -> None:
        self._suite, self._roots = epoch.parameters.suite, epoch.root_keys
        self._of_receivers: dict[bytes, list[bytes]] = {}
        self._ahead: dict[Flow, bytes] = {}
        self._foreseen: set[bytes] = set()

    def of_receiver(self, address: bytes) -> list[bytes]:
        if address not in self._of_receivers:
            cut, free_bits = prefixes.split(address)
            self._of_receivers[address] = receiver_keys(self._suite, self._roots, cut, free_bits=free_bits)
        return self._of_receivers[address]

    def of_flow(self, flow: Flow, its_like: Callable[[], Iterable[Flow]] | None) -> bytes:
        """Its keys, joined. `its_like` gives the other flows to its receiver that will soon be asked for.

        Setting up an AES key costs twenty times what using it does, so those are derived along with it.
        """
        if keys := self._ahead.pop(flow, None):
            return keys
        flows = [flow]
        if its_like and flow.receiver not in self._foreseen:
            self._foreseen.add(flow.receiver)
            flows += (other for other in its_like() if other.receiver == flow.receiver and other != flow)
        keys, *others = keys_of_senders(self._suite, self.of_receiver(flow.receiver), flows)
        self._ahead.update(zip(flows[1:], others, strict=True))
        return keys
