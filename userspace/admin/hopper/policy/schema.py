"""A JSON Schema for editors. It knows the usual spelling; `hopper check` has the last word."""

from collections.abc import Iterable
from typing import Any

from hopper.bundle import LEGACY_KINDS, MIN_MTU
from hopper.keys.keyplan import COVER_FREE, MANUAL, RANDOM
from hopper.policy.relays import PORTS as RELAY_PORTS
from hopper.policy.stages import LEVELS
from hopper.protocol import ETHER_NAMES, MAX_MACS
from hopper.suites import SEALED_SUITE, SUITES

Schema = dict[str, Any]

# An editor types YAML's scalars, and so takes a host called 007 or no for a number or a truth value.
_WORD: Schema = {"type": ["string", "number", "boolean"]}


def _about(description: str, schema: Schema = _WORD, examples: Iterable[object] = ()) -> Schema:
    return {"description": description, **schema, **({"examples": list(examples)} if examples else {})}


def _either(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)}


def _some(item: Schema = _WORD) -> Schema:
    """One value may stand for a list of one."""
    return _either({"type": ["array", "null"], "items": _either(item, {"type": "array", "items": item})}, item)


def _choice(words: Iterable[object]) -> Schema:
    return {"enum": list(words)}


def _integer(low: int, high: int) -> Schema:
    return {"type": "integer", "minimum": low, "maximum": high}


def _named(item: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": item}


def _fields(*required: str, **known: Schema) -> Schema:
    properties = {name.removesuffix("_"): schema for name, schema in known.items()}
    singular = {"addresses": "address", "groups": "group", "services": "service", "prefixes": "prefix"}
    for plural, word in singular.items():
        if plural in properties:
            properties.setdefault(word, properties[plural] | {"doNotSuggest": True})
    return {
        "type": "object" if required else ["object", "null"],
        "properties": properties,
        "patternProperties": {"^<<$": {}},
        "additionalProperties": False,
        **({"required": list(required)} if required else {}),
    }


_STAGE = _about("How far the roll-out has come.", _choice(LEVELS))
_MAC = _about("A MAC address.", examples=["02:00:00:00:02:21"])
_SOURCE = _about("The address from which it reaches the controller.")
_SERVICES = _about(
    "Services, spelled out or by name.",
    _some(_WORD | {"examples": ["tcp/502", "udp/5000-5009", "tcp/any", "ping", "icmp/3", "ip/132", *ETHER_NAMES]}),
)
_FROM, _TO = _about("Hosts, groups or zones.", _some()), _about("Hosts, groups, zones or multicast groups.", _some())

_HOST = _fields(
    addresses=_about("Its IPv4 and IPv6 addresses, with no prefix length.", _some()),
    mac=_MAC,
    zone=_about("The one zone that it is in."),
    groups=_about("The groups that it is in.", _some()),
    interfaces=_about("Names or patterns of the interfaces that are protected, whatever address they hold.", _some()),
    via=_about("Its delegate, or a redundant pair.", _some()),
    port=_about("The delegate's inside port that it is held to."),
    stage=_STAGE,
    router=_about("For firmware: its default router, like 10.0.2.1/24.", _some()),
    unmanaged=_about("Nothing tags for it, so its flows travel untagged.", {"type": "boolean"}),
    shared_by=_about("The hosts between which its addresses float.", _some()),
    sleeps=_about("The longest time for which it stays out of contact.", examples=["6h"]),
    description=_about("What it is, for the reader and the report."),
    owner=_about("Who answers for it, for the reader and the report."),
)
_PREFIXES = _some(_WORD | {"examples": ["10.8.0.0/16", "10.0.2.100-10.0.2.150", "internet"]})
_NETWORK = _fields(
    "via",
    prefixes=_about("Its prefixes, ranges or addresses.", _PREFIXES),
    except_=_about("What is no part of it.", _PREFIXES),
    **{key: _HOST["properties"][key] for key in ("zone", "groups", "via", "port", "stage", "description", "owner")},
)
_FLOW = _fields(
    "from",
    "to",
    from_=_FROM,
    to=_TO,
    services=_SERVICES,
    reply=_about("Whether the receiver may answer, or from any port.", _choice([True, False, "any-port", "yes", "no"])),
    encrypt=_about(f"Encrypts the flow and its replies. Needs the suite {SEALED_SUITE}.", {"type": "boolean"}),
    contents=_about("Accepts that nobody checks what a tunnel carries.", _choice(["unchecked"])),
    reason=_about("Why the flow exists, for the reader and the report."),
    expires=_about("When the flow ends.", examples=["2027-01-31", "2027-01-31 18:00"]),
)
_FORWARDER = _fields(
    class_=_about("The class whose root keys it holds."),
    address=_SOURCE,
    interfaces=_about(
        "Names or patterns of the ports that it checks, optionally with their addresses.",
        _either(_some(), _named(_fields(addresses=_about("Like 10.0.1.1/24.", _some()), mac=_MAC))),
    ),
    stage=_STAGE,
    replay=_about("Whether it cuts floods of recorded packets.", _choice(["limit", "off", False])),
)
_DELEGATE = _fields(
    "inside",
    "outside",
    inside=_about("Names or patterns of the ports that face its devices.", _some()),
    outside=_about("The port that faces the domain."),
    isolate=_about("Holds its devices to the policy among themselves, and toward it.", {"type": "boolean"}),
    address=_SOURCE,
)
_GROUP = _fields(
    "members",
    address=_about("A multicast IP address, or a group MAC address."),
    broadcast=_about("An IPv4 broadcast address, in place of 'address'."),
    members=_FROM,
    forgeable=_about("Lets each member pose as a sender to the others.", {"type": "boolean"}),
)
_END = _fields(
    address=_about("Its address on the foreign network, unless the link has a relay."),
    inner=_about("Its address on the link, like 10.0.9.1/30."),
    bridge=_about("The bridge that the link joins."),
)
_LINK = _fields(
    "ends",
    ends=_about("The two forwarders.", _named(_END) | {"minProperties": 2, "maxProperties": 2}),
    kind=_about("The kind of tunnel.", _choice(["vxlan", "l2tp"])),
    mtu=_about("The foreign network's MTU.", _integer(MIN_MTU, 0xFFFF)),
    port=_about("The tunnel's UDP port.", _integer(1, 0xFFFF)),
    id=_about("The VXLAN network or L2TP session.", {"type": "integer", "minimum": 1}),
    relay=_about("The relay that both ends dial."),
)
_RELAY = _fields(
    "address",
    address=_about("Its fixed, public address."),
    port=_about("Its UDP port.", _integer(*RELAY_PORTS)),
)
_CONTROLLER = _fields(
    "host",
    host=_about("The host that runs it."),
    port=_about("Its UDP port.", _integer(1, 0xFFFF)),
    rekey_every=_about("How old an epoch may become.", examples=["30d"]),
    patience=_about("How long a step of a rekey waits for a node.", examples=["2m"]),
    drain=_about("How long a packet may be on its way while keys change.", examples=["2s"]),
    grant_rekey_every=_about("The least time between a rekey and one for grants that have ended.", examples=["1d"]),
)
_IDENTITY = _fields(
    key=_about("The fingerprint of its key, which 'hopperctl fingerprint' prints."),
    ca=_about("The entry of 'authorities' that has issued its certificate."),
    subject=_about("The whole subject of its certificate.", examples=["CN=plc-7, O=Acme"]),
)
_AUTHORITY = _fields(
    "certificate",
    certificate=_about("Its certificates, in PEM."),
    crl=_about("Its lists of revoked certificates, in PEM."),
)
_KIND = _about("A kind of untagged traffic, or an EtherType.", examples=[*LEGACY_KINDS, "ether/0x8892"])
_LEGACY = _fields(
    "kind",
    kind=_KIND,
    rate=_about(
        "Packets a second from each sender.", _either({"type": "integer", "minimum": 1}, _choice(["unlimited"]))
    ),
    from_=_about("The only senders: names or addresses. The rules for routing need it.", _some()),
)
_TEST = _fields("from", "to", "expect", from_=_FROM, to=_TO, services=_SERVICES, expect=_choice(["allow", "deny"]))
_CRYPTO = _fields(
    suite=_about(f"The cipher suite. Only {SEALED_SUITE} can encrypt.", _choice(SUITES)),
    macs=_about("MACs in a tag.", _integer(1, MAX_MACS)),
    mac_bytes=_about("Bytes in a MAC.", _integer(1, 16)),
)
_SCHEME = _choice([RANDOM, COVER_FREE, MANUAL])
_DISTRIBUTION = _fields(
    scheme=_SCHEME,
    probability=_about("The chance that a class holds a key.", examples=[0.2]),
    min_keys=_about("The fewest keys that a class holds.", _integer(1, MAX_MACS - 1)),
    tolerate=_about("How many classes may fall.", _integer(1, MAX_MACS - 1)),
    keys=_about("The indices of each class's keys.", _named(_some(_integer(0, MAX_MACS - 1)))),
)


def policy_schema() -> Schema:
    top = _fields(
        version=_about("The version of the language.", _choice([1])),
        domain=_about("The domain's name, which cannot change."),
        include=_about(
            "Files that add to this one, from its directory.", _some(_WORD | {"examples": ["cells/*.yaml"]})
        ),
        hosts=_about("The devices that send and receive.", _named(_HOST)),
        networks=_about("Whole ranges of addresses behind a gateway or delegate.", _named(_NETWORK)),
        flows=_about("What they may send. Everything else is dropped.", _some(_FLOW)),
        services=_about("Names for services.", _named(_SERVICES)),
        forwarders=_about("Routers and bridges.", _named(_FORWARDER)),
        delegates=_about("Machines that tag for devices that cannot.", _named(_DELEGATE)),
        multicast=_about("Multicast and broadcast groups.", _named(_GROUP)),
        links=_about("Encrypted tunnels between sites.", _named(_LINK)),
        relays=_about("Machines that join the tunnels of sites behind NAT.", _named(_RELAY)),
        controller=_about("The host that runs the controller, and its settings.", _either(_WORD, _CONTROLLER)),
        joining=_about("The nodes that join by a key or a certificate.", _named(_either(_WORD, _IDENTITY))),
        greeters=_about("The nodes that pass joiners on to the controller, and on which interfaces.", _named(_some())),
        authorities=_about("The makers whose certificates count.", _named(_either(_WORD, _AUTHORITY))),
        legacy=_about("Untagged traffic that is admitted.", _some(_either(_KIND, _LEGACY))),
        tests=_about("Expectations that must hold.", _some(_TEST)),
        mtu=_about("The largest tagged IP packet.", _integer(MIN_MTU, 0xFFFF)),
        crypto=_about("The suite and the size of the tag.", _CRYPTO),
        distribution=_about("Which root keys each class holds.", _either(_SCHEME, _DISTRIBUTION)),
        stage=_STAGE,
        zones=_about("Each zone's stage.", _named(_fields(stage=_STAGE))),
    )
    del top["properties"]["service"]
    # An included file needs no section in particular. One that names the domain and includes nothing stands alone.
    top["type"] = "object"
    top["if"] = {"required": ["domain"], "not": {"required": ["include"]}}
    top["then"] = {"required": ["version", "hosts", "flows"]}
    top["patternProperties"]["^x-"] = {"description": "A place for YAML anchors."}
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "HOPPER policy", **top}
