"""The addresses that have no keys in an epoch, because it has the networks cut differently."""

from hopper.domain.model import LEARN, Domain, Epoch
from hopper.util.prefixes import Addresses


def keyless(domain: Domain) -> dict[str, Addresses]:
    """In the epoch that senders use, by the host or network that the policy gives them to."""
    return _keyless_in(domain, domain.sending_epoch)


def borrowing(domain: Domain) -> set[str]:
    """Those that have addresses to which the epoch that senders use still gives another network's flows."""
    sending = domain.sending_epoch
    return {name for name, lacking in _keyless_in(domain, sending).items() if lacking & sending.covered}


def switch_would_lose_keys(domain: Domain) -> bool:
    """It would if the policy has gone back on a cut since the epoch that is being learned was made."""
    if domain.step != LEARN:
        return False
    now, then = (_keyless_in(domain, epoch) for epoch in domain.epochs)
    return any(lacking - now.get(name, Addresses()) for name, lacking in then.items())


def _keyless_in(domain: Domain, epoch: Epoch) -> dict[str, Addresses]:
    found: dict[str, Addresses] = {}
    for name in domain.addresses if epoch.prefixes != domain.networks.prefixes else ():
        own = domain.addresses[name] if domain.holders(name) else []
        wanted, keyed = (Addresses.of(one for at in own for one in cut.spelled(at)) for cut in (domain, epoch))
        if lacking := wanted - keyed:
            found[name] = lacking
    return found
