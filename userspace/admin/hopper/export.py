"""One node's share of a domain, as a bundle and as a file. Keys are derived here and never stored."""

import os
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from hopper import channels
from hopper.bundle import Bundle, BundleEpoch
from hopper.domain import Domain, Epoch
from hopper.errors import HopperError, suggest
from hopper.protocol import flow_key, receiver_key


def bundle_for(domain: Domain, node: str) -> Bundle:
    addresses = sorted((address for address, host in domain.owners.items() if host == node), key=lambda a: (len(a), a))
    if not addresses and node not in domain.forwarders:
        advice = suggest(node, {*domain.owners.values(), *domain.forwarders}, "add it to the policy and apply that")
        raise HopperError(f"domain {domain.name!r} has no host or forwarder {node!r}; {advice}")
    epochs = [_share(domain, epoch, node, addresses) for epoch in domain.epochs]
    settings = domain.settings
    return Bundle(domain.name, domain.identifier, node, domain.serial, settings.mtu, settings.legacy, epochs)


def _share(domain: Domain, epoch: Epoch, node: str, addresses: list[bytes]) -> BundleEpoch:
    suite = epoch.parameters.suite

    @cache
    def receiver_keys(address: bytes) -> list[bytes]:
        return [receiver_key(suite, root, address) for root in epoch.root_keys]

    share = BundleEpoch(epoch.number, epoch.parameters, epoch.number == domain.sending)
    if node in domain.forwarders:
        share.root_keys = {index: epoch.root_keys[index] for index in epoch.plan[epoch.members[node]]}
    share.receivers = {address: receiver_keys(address) for address in addresses}
    senders = {address for address in addresses if domain.may_send(epoch, address)}
    for pair in sorted(pair for pair in domain.grants if pair[1] in senders):
        for flow in channels.flows(*pair, domain.grants[pair]):
            share.flows[flow] = [flow_key(suite, key, flow) for key in receiver_keys(flow.receiver)]
    for pair in sorted(pair for pair in epoch.revoked if pair[0] in share.receivers):
        # A port that was widened to `any` is still permitted, and its sender may not have the new bundle yet.
        permitted = channels.with_every_port(domain.in_force(epoch, pair))
        share.revoked += channels.flows(*pair, channels.difference(epoch.revoked[pair], permitted))
    return share


def write_secret(path: Path, data: bytes) -> None:
    """Replace `path` in one step with a file of mode 0600."""
    try:
        with suppress(FileNotFoundError):
            # Renaming over a device or a link, such as /dev/stdout, would destroy it.
            if not stat.S_ISREG(path.lstat().st_mode):
                raise HopperError(f"{path}: not a regular file; give -o the name of the file to write")
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".hopper-")
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            os.replace(temporary, path)
        except BaseException:
            os.unlink(temporary)
            raise
    except OSError as error:
        raise HopperError(f"{path}: {error.strerror}; give -o a file in a directory that you can write to") from None
