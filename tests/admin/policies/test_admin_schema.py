import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from hopper.policy import parse, values
from lab import ROOT
from support.joining import Certified

EVERY_SECTION = """\
version: 1
domain: plant
x-shared: &shared {zone: dam}
crypto: {suite: siphash-chacha20, macs: 10}
distribution: {scheme: manual, keys: {routers: [0, 1]}}
controller: {host: "no", drain: 2s}
zones: {dam: {stage: enforce}}
services: {modbus: tcp/502}
hosts:
  "no": {address: 10.0.1.10}
  plc: {<<: *shared, addresses: [10.0.2.21], via: cell}
networks: {office: {prefixes: [10.8.0.0/16], via: cell}}
delegates: {cell: {inside: [eth1], outside: eth0, address: 10.0.2.2}}
forwarders:
  near: {class: routers, interfaces: {eth0: {addresses: [10.0.1.1/24]}}}
  far: {class: routers, interfaces: ["lan*"]}
links:
  wan: {ends: {near: {address: 192.0.2.1, inner: 10.0.9.1/30}, far: {address: 192.0.2.2, inner: 10.0.9.2/30}}}
relays: {hub: {address: 192.0.2.9}}
multicast: {io: {address: 239.192.1.1, members: [plc], forgeable: true}}
flows: [{from: "no", to: [plc, io], services: modbus, reply: false}]
legacy: [arp, {kind: igmp, rate: unlimited}]
tests: [{from: plc, to: "no", service: tcp/any, expect: deny}]
greeters: {near: eth0}
joining: {far: {ca: acme, subject: CN=far}}
""" + Certified("CN=Root").as_authority()


@pytest.fixture
def validator(operator):
    schema = json.loads(operator.run("schema").out)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def key_sets(schema):
    if isinstance(schema, dict) and "properties" in schema:
        yield frozenset(name for name, one in schema["properties"].items() if not one.get("doNotSuggest"))
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from key_sets(part)


def test_the_schema_has_the_very_keys_that_the_reader_knows(validator, monkeypatch):
    known, fields = set(), values.fields

    def noting(node, log, what, example, keys, **rest):
        known.add(frozenset(keys))
        return fields(node, log, what, example, keys, **rest)

    monkeypatch.setattr(values, "fields", noting)
    parse(EVERY_SECTION.encode(), "p.yaml", 0)
    assert set(key_sets(validator.schema)) == known


def test_the_examples_and_the_manual_fit_it(validator):
    texts = [EVERY_SECTION, *(path.read_text() for path in Path(ROOT, "examples").glob("*.yaml"))]
    texts += re.findall(r"(?s)```yaml\n(.*?)```", Path(ROOT, "docs/policy.md").read_text())
    for part in map(yaml.safe_load, texts):
        whole = {"version": 1, "domain": "d", "hosts": {}, "flows": []} | (
            part if isinstance(part, dict) else {"flows": part}
        )
        validator.validate(json.loads(json.dumps(whole, default=str)))


@pytest.mark.parametrize(("right", "wrong"), [("via:", "vai:"), ("macs: 10", "macs: 99"), ("deny", "maybe")])
def test_an_editor_would_mark_a_mistake(validator, right, wrong):
    assert not validator.is_valid(yaml.safe_load(EVERY_SECTION.replace(right, wrong)))
