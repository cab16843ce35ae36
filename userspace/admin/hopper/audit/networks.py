"""A network's row in the report."""

from collections import Counter

from hopper.audit.model import Network
from hopper.audit.plant import Plant
from hopper.policy.brownfield.networks import INTERNET
from hopper.policy.stages import NAMES
from hopper.protocol import FAMILY_NAMES, address_text
from hopper.util import prefixes
from hopper.util.prefixes import Addresses
from hopper.util.prose import plural

# By the size of an address: a public prefix this short is no one vendor's or site's.
_WORLD_LENGTH = {4: 8, 16: 16}
_MOST_SPELLED_OUT = 1 << 32


def describe(plant: Plant, name: str, zone: str) -> Network:
    host, own = plant.policy.hosts[name], plant.networks[name]
    return Network(
        name=name,
        zone=zone,
        prefixes=list(map(address_text, own)),
        size=size(own),
        internet=is_internet(own),
        groups=list(host.groups),
        via=list(host.via),
        port=host.port,
        stage=NAMES[plant.levels.of_host(name)],
        state=plant.state(name),
        line=host.line,
        open=plant.is_open(name),
        description=host.description,
        owner=host.owner,
        alarms=plant.alarms_of(name),
    )


def size(own: list[bytes]) -> str:
    counts = Counter[str]()
    for address, free_bits in map(prefixes.split, own):
        counts[f"{FAMILY_NAMES[len(address)]} address"] += 1 << free_bits
    parts = [plural(n, noun) if n <= _MOST_SPELLED_OUT else f"{n:.1e} {noun}es" for noun, n in counts.items()]
    return " and ".join(parts) or "no address"


def is_internet(own: list[bytes]) -> bool:
    """Whether it has much of it."""
    public = map(prefixes.split, (Addresses.of(own) & INTERNET).prefixes())
    return any(8 * len(address) - free_bits <= _WORLD_LENGTH[len(address)] for address, free_bits in public)
