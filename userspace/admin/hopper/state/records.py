"""A domain and its epochs as the records that a store keeps. Their flows are no part of them."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import cattrs

from hopper.domain import Domain, Epoch
from hopper.domain.abilities import Abilities
from hopper.protocol import KEY_SIZE

# Epochs start at 1, which leaves 0 for the domain.
DOMAIN = 0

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
    return json.dumps(_json.unstructure(abilities))


@lru_cache(256)
def abilities_of(text: str) -> Abilities | None:
    return _json.structure(said, Abilities) if (said := json.loads(text)) else None


def encode(domain: Domain) -> list[Record]:
    bare = replace(domain, grants={}, epochs=[], encrypted={}, withheld={}, readers=[])
    found = [Record(DOMAIN, json.dumps(_json.unstructure(bare)).encode(), b"")]
    for epoch in domain.epochs:
        text = json.dumps(_json.unstructure(replace(epoch, root_keys=[], revoked={}))).encode()
        found.append(Record(epoch.number, text, b"".join(epoch.root_keys)))
    return found


def decode(records: Iterable[Record]) -> Domain:
    first, *epochs = records
    domain = _json.structure(json.loads(first.text), Domain)
    if not 1 <= len(epochs) <= 2:
        raise ValueError("epochs are missing")
    for _, text, keys in epochs:
        root_keys = [keys[at : at + KEY_SIZE] for at in range(0, len(keys), KEY_SIZE)]
        domain.epochs.append(replace(_json.structure(json.loads(text), Epoch), root_keys=root_keys))
    return domain
