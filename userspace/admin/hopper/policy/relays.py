"""The `relays` section: machines with a public address, which join the tunnels of ends that have none."""

from collections import Counter
from collections.abc import Collection, Iterable

from hopper.policy import values
from hopper.policy.addresses import ip_address
from hopper.policy.document import Mapping, Node, Scalar
from hopper.policy.model import Relay, SiteLink
from hopper.policy.problems import Log, Problem, quote

DEFAULT_PORT = 4789
# hopperd may not bind a lower one, and a tunnel cannot be made to send from the last one alone.
PORTS = 1024, 0xFFFE
MAX_LINKS = 2048

_EXAMPLE = "{address: 198.51.100.9}"


def read_relays(node: Node | None, log: Log) -> dict[str, Relay]:
    relays: dict[str, Relay] = {}
    with log:
        for key, value in values.entries(node, "relays", f"{{hub: {_EXAMPLE}}}"):
            with log:
                name = values.name(key, "a relay's name")
                # So that the links of a faulty relay do not also report it as unknown.
                relays[name] = Relay(bytes(4), DEFAULT_PORT)
                relay = _relay(key, value, log)
                for other in (other for other in relays if relays[other] == relay):
                    log.error(key.line, f"relays {quote(other)} and {quote(name)} have one address and port; keep one")
                relays[name] = relay
    return dict(sorted(relays.items()))


def _relay(key: Scalar, node: Node, log: Log) -> Relay:
    what = f"relay {quote(key.text)}"
    fields = values.fields(node, log, what, _EXAMPLE, ("address", "port"))
    if "address" not in fields:
        raise Problem(key.line, f"{what} has no 'address' for the ends to dial; write it like {_EXAMPLE}")
    port = values.integer(fields["port"], "port", *PORTS) if "port" in fields else DEFAULT_PORT
    return Relay(ip_address(fields["address"]), port)


def check_relays(node: Node | None, links: Iterable[SiteLink], others: Collection[Collection[str]], log: Log) -> None:
    """`others` have the names of the hosts, forwarders and delegates."""
    served = Counter(link.relay for link in links)
    for key, _ in node.entries if isinstance(node, Mapping) else ():
        name = quote(key.text)
        if any(key.text in names for names in others):
            log.error(key.line, f"{name} is a relay, which holds no keys, and so can be nothing else; rename one")
        if (count := served[key.text]) > MAX_LINKS:
            log.error(key.line, f"relay {name} has {count:,} links, and the limit is {MAX_LINKS:,}; add another")
