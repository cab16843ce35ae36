"""A domain and its epochs as the records that a store keeps. Their flows are no part of them.

The owners and the plain profiles are nearly all of a large domain, so they go past the converter, to the same JSON.
"""

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import cattrs

from hopper.domain import Domain, Epoch
from hopper.domain.abilities import Abilities
from hopper.policy import Profile
from hopper.protocol import KEY_SIZE

# Epochs start at 1, which leaves 0 for the domain.
DOMAIN = 0

# All that the profile of a plain host or device has.
_PLAIN = {"source", "mac", "via", "port"}
_rare_fields = attrgetter(*(one.name for one in dataclasses.fields(Profile) if one.name not in _PLAIN))
# Profiles never change, so they can share what is empty.
_NONE: list[Any] = []
_RARE_DEFAULTS: tuple[Any, ...] = dataclasses.astuple(Profile())[6:]

_json = cattrs.Converter(omit_if_default=True, detailed_validation=False)
_json.register_unstructure_hook(bytes, bytes.hex)
_json.register_structure_hook(bytes, lambda text, _: bytes.fromhex(text))
structure, unstructure = _json.structure, _json.unstructure


class Record(NamedTuple):
    number: int
    text: bytes
    root_keys: bytes


@lru_cache(256)
def abilities_text(abilities: Abilities | None) -> str:
    return json.dumps(unstructure(abilities))


@lru_cache(256)
def abilities_of(text: str) -> Abilities | None:
    return structure(said, Abilities) if (said := json.loads(text)) else None


def encode(domain: Domain) -> list[Record]:
    bare = replace(domain, grants={}, epochs=[], encrypted={}, withheld={}, readers=[], owners={}, profiles={})
    profiles = {name: _fields_of(one) for name, one in domain.profiles.items()}
    found = [Record(DOMAIN, _text(bare, domain.owners, profiles=profiles), b"")]
    for epoch in domain.epochs:
        text = _text(replace(epoch, root_keys=[], revoked={}, owners={}), epoch.owners)
        found.append(Record(epoch.number, text, b"".join(epoch.root_keys)))
    return found


def decode(records: Iterable[Record]) -> Domain:
    first, *rest = records
    if not 1 <= len(rest) <= 2:
        raise ValueError("epochs are missing")
    fields = json.loads(first.text)
    profiles = {name: _profile(one) for name, one in fields["profiles"].items()}
    domain = structure(fields | {"owners": {}, "profiles": {}}, Domain)
    return replace(domain, owners=_owners(fields), profiles=profiles, epochs=list(map(_epoch, rest)))


def _fields_of(profile: Profile) -> Any:
    if any(_rare_fields(profile)):
        return unstructure(profile)
    found: dict[str, object] = {"source": profile.source.hex()} if profile.source else {}
    if profile.mac:
        found["mac"] = profile.mac.hex()
    if profile.via:
        found["via"] = profile.via
    if profile.port:
        found["port"] = profile.port
    return found


def _profile(fields: dict[str, Any]) -> Profile:
    if not fields.keys() <= _PLAIN:
        return structure(fields, Profile)
    source = bytes.fromhex(fields["source"]) if "source" in fields else None
    mac = bytes.fromhex(fields["mac"]) if "mac" in fields else None
    return Profile(source, mac, _NONE, _NONE, fields.get("via", _NONE), fields.get("port", ""), *_RARE_DEFAULTS)


def _epoch(record: Record) -> Epoch:
    fields, keys = json.loads(record.text), record.root_keys
    root_keys = [keys[at : at + KEY_SIZE] for at in range(0, len(keys), KEY_SIZE)]
    return replace(structure(fields | {"owners": {}}, Epoch), owners=_owners(fields), root_keys=root_keys)


def _text(bare: Domain | Epoch, owners: dict[bytes, str], **more: object) -> bytes:
    fields = unstructure(bare) | more | {"owners": dict(zip(map(bytes.hex, owners), owners.values(), strict=True))}
    return json.dumps(fields, check_circular=False).encode()


def _owners(fields: dict[str, Any]) -> dict[bytes, str]:
    return dict(zip(map(bytes.fromhex, fields["owners"]), fields["owners"].values(), strict=True))
