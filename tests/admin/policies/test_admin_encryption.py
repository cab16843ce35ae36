"""`encrypt`, the seal and `replay: limit` in the policy, and in what the commands say."""

import csv
import json
import sqlite3
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import jsonschema
import pytest
import yaml
from scapy.layers.inet import ICMP, IP, TCP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader, wrpcap

from hopper import frames
from hopper.policy import channels, parse
from hopper.policy.schema import policy_schema
from hopper.protocol import ANY_PORT, ENCRYPTED, REPLY
from support import A4, A_MAC, B4, B_MAC, SEALED, V4, flipped, packed, pieces, tagged, tagged_frame, udp

CRYPTO = "crypto: {suite: siphash-chacha20}\n"
HOSTS = f"""\
version: 1
domain: plant
legacy: [arp, igmp]
hosts:
  a: {{addresses: {A4}, mac: "{A_MAC}"}}
  b: {{addresses: {B4}, mac: "{B_MAC}"}}
  c: {{addresses: 192.0.2.3}}
multicast: {{all: {{broadcast: 192.0.2.255, members: [b, c]}}}}
forwarders: {{core: {{class: routers}}}}
flows:
"""
SECRET = "{from: a, to: b, services: udp/5683, encrypt: true}"
BACK = Ether(src=B_MAC, dst=A_MAC) / IP(src=B4, dst=A4)
TO_ALL = Ether(src=A_MAC, dst="ff:ff:ff:ff:ff:ff") / IP(src=A4, dst="192.0.2.255", flags="DF")


def plant(*flows, crypto=CRYPTO):
    return HOSTS + "".join(f"  - {flow}\n" for flow in flows or [SECRET]) + crypto


def capture(recorded):
    wrpcap("in.pcap", list(map(Ether, recorded)))
    return "in.pcap"


def version_of_state():
    with closing(sqlite3.connect("state/state.db")) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("crypto", ["", "crypto: {suite: speck-blake3}"])
def test_another_suite_cannot_encrypt(operator, crypto):
    error = operator.refusal(plant(crypto=crypto))
    assert error.startswith("p.yaml:11: ") and "write 'crypto: {suite: siphash-chacha20}'" in error
    assert operator.check(plant(SECRET.replace("true", "false"), crypto=crypto))["encrypted"] == 0


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("encrypt: true", "encrypt: always", "unknown encrypt 'always'"),
        ("class: routers", "replay: true", "unknown replay 'true'"),
        ("chacha20}", "chacha20, macs: 31}", "1 to 30"),
        ("chacha20}", "chacha20, macs: 14, mac_bytes: 8}", "8 to 108"),
    ],
)
def test_mistakes(operator, old, new, problem):
    assert problem in operator.refusal(plant().replace(old, new))


@pytest.mark.parametrize(
    ("secret", "clear", "forth", "back", "warns"),
    [
        ("tcp/502", "from: a, to: b, services: tcp/any", "tcp/502", "tcp/502 reply", False),
        ("tcp/502", "from: a, to: b, services: tcp/500-510", "tcp/502", "tcp/502 reply", False),
        (
            "tcp/any",
            "from: a, to: b, services: [tcp/22, udp/22]",
            "tcp/22, tcp/any",
            "tcp/22 reply, tcp/any reply",
            True,
        ),
        ("tcp/any", "from: b, to: a, services: tcp/22", "tcp/22 reply, tcp/any", "tcp/22, tcp/any reply", True),
        ("tcp/502", "from: b, to: a, services: tcp/502", "tcp/502", "tcp/502 reply", False),
        ("udp/47808", "from: b, to: a, services: udp/47808", "udp/47808", "udp/47808, udp/47808 reply", True),
    ],
)
def test_encryption_wins_and_takes_no_packet_from_its_flow(secret, clear, forth, back, warns):
    policy = parse(plant(f"{{from: a, to: b, services: {secret}, encrypt: true}}", f"{{{clear}}}").encode(), "p", 0)
    pairs = (packed(B4), packed(A4)), (packed(A4), packed(B4))
    assert [channels.describe(policy.encrypted[pair]) for pair in pairs] == [forth, back]
    assert [note.line for note in policy.warnings if "encrypted too" in note.message] == [12] * warns


def test_apply_says_what_changes_and_what_is_not_encrypted_yet(operator):
    clear = SECRET.replace("true", "false")
    operator.apply(plant(clear, crypto=""))
    result = operator.apply(plant())
    changes = [tuple(change.values()) for change in result["changes"]]
    assert changes[1:] == [
        ("add", "encryption", "a -> b", "udp/5683"),
        ("add", "encryption", "b -> a", "udp/5683 reply"),
    ]
    assert [gap["cause"] for gap in result["unencrypted"]] == ["the rekey to siphash-chacha20 has yet to switch"] * 2
    assert any("needs release 0.2.0" in warning for warning in result["warnings"])
    assert "Not encrypted: a -> b udp/5683, since the rekey" in operator.run("status --state state").out
    assert not operator.json("why a b udp/5683")["encrypted"]
    operator.json("rekey")
    assert operator.json("status")["unencrypted"] == [] and operator.json("why a b udp/5683")["encrypted"]
    operator.settle()
    assert [flow.flags for flow in operator.epochs("b")[0].flows] == [REPLY | ENCRYPTED]
    assert not operator.apply(plant())["changed"]

    result = operator.apply(plant(clear))
    assert result["rekey_started"] == ["a flow's encryption changed"]
    assert {(change["action"], change["kind"]) for change in result["changes"]} == {("remove", "encryption")}
    assert "It is sealed, and not encrypted." in operator.run("why a b udp/5683 --state state").out


def test_a_member_below_tag_keeps_a_group_s_flow_in_clear(operator):
    text = plant(SECRET, "{from: a, to: all, services: udp/9, reply: false, encrypt: true}") + "stage: tag\n"
    text = text.replace("192.0.2.3}", "192.0.2.3, stage: accept}")
    gaps = [{"from": "a", "to": "all", "services": "udp/9", "cause": "c is below the stage tag", "withheld": False}]
    assert operator.check(text)["unencrypted"] == operator.apply(text)["unencrypted"] == gaps
    assert operator.json("status")["unencrypted"] == operator.json("why a all udp/9")["unencrypted"] == gaps
    assert {flow.port: flow.flags for flow in operator.epochs("a")[0].flows} == {5683: ENCRYPTED, 9: 0}
    for command in ("report --json --state state", "report --json p.yaml"):
        report = json.loads(operator.run(command).out)
        found = [(one["severity"], one["lines"]) for one in report["findings"] if one["kind"] == "unencrypted"]
        assert found == [("high", [12])]


def test_why_tells_a_part_from_the_whole(operator):
    operator.apply(plant(SECRET, "{from: a, to: b, services: udp/any}"))
    assert "Only a part of it is encrypted, on udp/5683." in operator.run("why a b udp/any --state state").out
    assert [operator.json(f"why a b udp/{port}")["encrypted"] for port in (5683, 5684)] == [True, False]


def test_the_strength_of_a_seal(operator):
    everything = "distribution: {scheme: random, probability: 1}\n"
    sealed, old = (
        operator.check(plant("{from: a, to: b, services: ping}", crypto=one) + everything) for one in (CRYPTO, "")
    )
    assert [(one["strength"]["seal_bits"], one["strength"]["falls"][0]["receiver_bits"]) for one in (sealed, old)] == [
        (128, 128),
        (0, 0),
    ]
    assert "forge any flow" in old["warnings"][0] and "past all the others" in sealed["warnings"][0]
    operator.apply(plant() + everything)
    assert "160 bits of MACs and a seal of 128" in operator.run("keys --state state").out
    (routers,) = operator.json("report")["classes"]
    assert (routers["direct"], routers["bits_left"]) == (0, 128)


def test_keys_reveals_all_roots_and_link_keys_hash_them(operator):
    ends = "{core: {address: 198.51.100.1, inner: 10.0.9.1/30}, far: {address: 198.51.100.2, inner: 10.0.9.2/30}}"
    operator.apply(plant().replace("routers}}", "routers}, far: {}}") + f"links: {{dam: {{id: 7, ends: {ends}}}}}\n")
    roots = list(map(bytes.fromhex, operator.json("keys --reveal")["epochs"][0]["root_keys"]))
    assert len(roots) == 12
    assert operator.epochs("core")[0].link_keys == {7: sha256(b"link\0\0\0\7" + b"".join(roots)).digest()}


def test_replay_limit_reaches_only_its_forwarder(operator):
    text = plant("{from: a, to: b, services: ping}", crypto="")
    for word in ("off", "false"):
        operator.apply(text.replace("routers", f"routers, replay: {word}"))
        assert not operator.bundle("core").limits_replays
    result = operator.apply(text.replace("routers", "routers, replay: limit"))
    assert "limits replays" in result["changes"][0]["detail"] and result["rekey"]["step"] is None
    assert [operator.bundle(node).limits_replays for node in ("core", "a")] == [True, False]
    assert [one["name"] for one in operator.json("report")["devices"] if one["limits_replays"]] == ["core"]


def test_only_a_state_that_uses_something_new_has_the_new_version(operator):
    old = plant("{from: a, to: b, services: ping}", crypto="")
    seen = []
    for text in (old, old.replace("routers", "routers, replay: limit"), old, plant(), old):
        operator.apply(text)
        seen.append(version_of_state())
        operator.settle()
    assert [*seen, version_of_state()] == [1, 2, 1, 2, 2, 1]


def test_a_backup_keeps_what_is_encrypted(operator):
    operator.apply(plant())
    Path("phrase").write_text("correct horse battery staple")
    operator.json("backup -o backup --passphrase-file phrase")
    before = operator.epochs("a")
    Path("state").rename("lost")
    operator.json("restore backup --log lost/changes.log --passphrase-file phrase")
    assert operator.epochs("a") == before and version_of_state() == 2


def test_the_schema_knows_the_new_words():
    for word in ("limit", "off"):
        jsonschema.validate(yaml.safe_load(plant().replace("routers", f"routers, replay: {word}")), policy_schema())
    for old, new in (("routers", "routers, replay: on"), ("encrypt: true", "encrypt: always")):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(plant().replace(old, new)), policy_schema())


def test_the_report_shows_encryption_and_reads_encrypted_captures(operator):
    Path("p.yaml").write_text(plant("{from: a, to: b, services: udp/5683}", SECRET, SECRET.replace("5683", "7")))
    name = capture([tagged(udp(BACK, sport=5683, dport=7), SEALED, ENCRYPTED | REPLY)])
    operator.run(f"report p.yaml --capture {name} -o flows.csv")
    with open("flows.csv", encoding="utf-8-sig") as file:
        rows = [(row["encrypt"], row["unused"]) for row in csv.DictReader(file)]
    # The clear one is redundant, and not the one that encrypts.
    assert rows == [("no", "yes"), ("yes", "no"), ("yes", "yes")]
    operator.run("report p.yaml")
    assert Path("report.html").read_text().count('<span class="tag">encrypt</span>') == 2


def test_untag_decrypts_what_the_live_epochs_can(operator):
    operator.apply(plant())
    roots = list(map(bytes.fromhex, operator.json("keys --reveal")["epochs"][0]["root_keys"]))
    how = {"parameters": SEALED, "flags": ENCRYPTED, "epoch": 1, "roots": roots}
    plain, framed = udp(Ether(src=A_MAC, dst=B_MAC) / IP(src=A4, dst=B4, flags="DF")), udp()[:12] + b"\x88\x92cyclic"
    good = [tagged(plain, **how), tagged(plain, free_bits=(8, 2), **how), tagged_frame(framed, **how)]
    good += [tagged(udp(TO_ALL), broadcasts=[packed("192.0.2.255")], **how), tagged(udp(TO_ALL), SEALED)]
    bad = [flipped(good[0], -1), tagged(plain, **how | {"epoch": 2})]
    name = capture(good + bad)

    result = operator.json(f"untag {name} -o out.pcap")
    assert [result[key] for key in ("stripped", "decrypted", "encrypted", "malformed")] == [5, 4, 2, 0]
    assert "left 2 encrypted packets unchanged" in result["warnings"][0]
    with RawPcapReader("out.pcap") as reader:
        assert [frame for frame, _ in reader] == [plain, plain, framed, udp(TO_ALL), udp(TO_ALL), *bad]
    result = json.loads(operator.run(f"untag {name} -o out.pcap --json").out)
    assert (result["stripped"], result["encrypted"]) == (1, 6) and "give --state" in result["warnings"][0]


def test_learn_reads_encrypted_flows_from_their_headers(operator):
    def exchange(request, reply, flags=ENCRYPTED, reply_flags=REPLY):
        return [
            tagged(bytes(V4 / request), SEALED, flags),
            tagged(bytes(BACK / reply), SEALED, flags | reply_flags),
        ] * 20

    recorded = exchange(TCP(sport=40000, dport=502, flags="A") / b"?", TCP(sport=502, dport=40000, flags="A") / b"!", 0)
    recorded += exchange(TCP(sport=40001, dport=1883), TCP(sport=1883, dport=40001))
    recorded += exchange(ICMP(type=8), ICMP(type=0), reply_flags=0)
    recorded += [tagged(udp(BACK), SEALED, ENCRYPTED | ANY_PORT)] * 20
    recorded += pieces(udp(payload=bytes(900), dport=2055), flags=ENCRYPTED, parameters=SEALED) * 20
    assert frames.claim_of(recorded[-1])[1].port == 2055
    policy = parse(operator.run(f"learn {capture(recorded)}").out.encode(), "draft", 0)
    forth, back = (packed(B4), packed(A4)), (packed(A4), packed(B4))
    assert policy.settings.parameters == SEALED
    assert channels.describe(channels.difference(policy.grants[forth], policy.encrypted[forth])) == "tcp/502"
    assert channels.describe(policy.encrypted[forth]) == "ping, tcp/1883, udp/2055"
    assert channels.describe(policy.encrypted[back]) == "ping reply, tcp/1883 reply, udp/any"


def test_status_tells_a_new_flow_that_waits_from_an_old_one_in_clear(operator):
    old = "version: 1\ndomain: d\nhosts: {a: {addresses: 192.0.2.1}, b: {addresses: 192.0.2.2}}\n"
    operator.apply(old + "flows: {from: a, to: b, services: udp/1, reply: false}")
    new = "flows: {from: a, to: b, services: [udp/1, udp/2], reply: false, encrypt: true}"
    operator.apply(f"{old}crypto: {{suite: siphash-chacha20}}\n{new}")
    gaps = operator.json("status")["unencrypted"]
    assert [(gap["services"], gap["withheld"]) for gap in gaps] == [("udp/1", False), ("udp/2", True)]
    assert "Closed until it can be encrypted: a -> b udp/2" in operator.run("status --state state").out
    operator.json("rekey")
    assert operator.json("status")["unencrypted"] == []


def test_a_secret_between_neighbours_gets_a_warning():
    text = """\
version: 1
domain: plant
crypto: {suite: siphash-chacha20}
legacy: [arp]
delegates: {cell: {inside: "eth*", outside: wan, isolate: true}}
hosts:
  a: {addresses: 10.0.0.1, via: cell, port: eth1}
  b: {addresses: 10.0.0.2, via: cell, port: eth2}
  c: {addresses: 10.0.0.3}
flows:
  - {from: a, to: [a, c], services: [tcp/1], encrypt: true}
  - {from: a, to: b, services: [tcp/2], encrypt: true}
"""
    (warning,) = parse(text.encode(), "p.yaml", 0).warnings
    assert warning.line == 12 and "what 'a' sends to 'b' never leaves 'cell'" in warning.message
