"""The addresses that wait for a rekey, because the epoch in use has the networks cut differently."""

from hopper.domain.model import Domain
from hopper.util.prefixes import Addresses


def keyless(domain: Domain) -> dict[str, Addresses]:
    """By the host or network that the policy gives them to."""
    epoch = next(epoch for epoch in domain.epochs if epoch.number == domain.sending)
    found: dict[str, Addresses] = {}
    for name in domain.addresses if epoch.prefixes or domain.networks.prefixes else ():
        own = domain.addresses[name] if domain.holders(name) else []
        wanted, keyed = (Addresses.of(one for at in own for one in cut.spelled(at)) for cut in (domain, epoch))
        if lacking := wanted - keyed:
            found[name] = lacking
    return found
