"""The sealed suite in the Python API: its known answers, and what forwarders and receivers make of damage."""

import subprocess
import sys
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether
from scapy.packet import Raw

from hopper import bundle, frames, primitives
from hopper.layer import Hopper, HopperFragment
from hopper.packets import parsing
from hopper.protocol import ENCRYPTED, HEADER, Parameters, address_text, flow_key, receiver_key
from lab import ROOT
from support import (
    A4,
    A_MAC,
    B4,
    B_MAC,
    BROADCAST,
    DEFAULT,
    EPOCH,
    ETHER,
    ROOTS,
    SEALED,
    SEALED_ROOTS,
    SEALED_VECTORS,
    V4,
    changed,
    encode,
    epoch,
    flipped,
    flow,
    keys_of,
    packed,
    pieces,
    sealed_vector_cases,
    tagged,
    tagged_frame,
    udp,
)

FLAGS, TAG, FREE_BITS, MACS, PAYLOAD = 34, 50, 66, 68, 90  # where they start in a tagged IPv4 frame
GROUP = "239.192.1.1"
TO_GROUP = Ether(src=A_MAC, dst="01:00:5e:40:01:01") / IP(src=A4, dst=GROUP)
ROUTER = {EPOCH: (SEALED, dict(enumerate(ROOTS[:10])))}
HOST = epoch(SEALED, addresses=[B4, B_MAC], groups={GROUP: [1, 4]})


def verdicts(frame, host=HOST):
    return frames.verify(frame, ROUTER), frames.receive(frame, [host])


def resealed(frame, **how):
    return frames.seal(frame, SEALED, keys_of(SEALED, frames.claim_of(frame)[1]), **how)


@pytest.mark.parametrize("case", SEALED_VECTORS["derivations"])
def test_derivations(case):
    free_bits = case["receiver_free_bits"], case["sender_free_bits"]
    of = flow(case["sender"], case["receiver"], case["protocol"], case["port"], case["flags"])
    key = receiver_key(case["suite"], SEALED_ROOTS[0], of.receiver, free_bits=free_bits[0])
    assert key.hex() == case["receiver_key_0"]
    assert flow_key(case["suite"], key, of, free_bits=free_bits).hex() == case["flow_key_0"]


@pytest.mark.parametrize("case", list(sealed_vector_cases()), ids=lambda case: case[0])
def test_known_answers(case):
    name, parameters, original, wire = case
    listed, body = {"broadcasts": [BROADCAST]}, parsing.split(wire).body
    number, claimed = frames.claim_of(wire, **listed)
    free_bits, (instance, sequence) = tuple(body[32:34]), HEADER.unpack_from(body)[5:]
    keys = keys_of(parameters, claimed, free_bits, SEALED_ROOTS)
    header = {"epoch": number, "flags": claimed.flags, "instance": instance, "sequence": sequence}
    if name.startswith("ethernet"):
        assert frames.tag_ethernet(original, parameters, keys, **header) == wire
    elif "fragment" in name:
        made = frames.tag_fragments(
            original, parameters, keys, mtu=148, identification=7, **header | {"sequence": sequence - ("last" in name)}
        )
        assert made["last" in name] == wire
    else:
        assert frames.tag(original, parameters, keys, free_bits=free_bits, **header, **listed) == wire

    at = wire.index(body) + 16
    blank = changed(changed(wire, at, *bytes(16)), at + 18, *bytes(parameters.tag_length - 18))
    assert frames.seal(blank, parameters, keys, **listed) == wire
    plain = frames.decrypt(wire, parameters, keys, **listed)
    if name.startswith("ethernet") or original[12:14] == b"\x86\xdd":
        assert plain == original
    elif "fragment" in name:
        assert plain[34:] == (original[98:] if "last" in name else original[34:98])
    else:
        # DF, and so the checksum, may differ.
        assert bytes(Ether(plain)[IP].payload) == bytes(Ether(original)[IP].payload)

    roots = dict(enumerate(SEALED_ROOTS[: parameters.macs]))
    assert frames.verify(wire, {number: (parameters, roots)}, **listed) is None
    receiver = address_text(claimed.receiver)
    held = {"networks": [(receiver, free_bits[0])]} if free_bits[0] else {"addresses": [receiver]}
    assert frames.receive(wire, [epoch(parameters, number, roots=SEALED_ROOTS, **held)], **listed) is None


def test_a_group_s_seal_needs_no_blake3_module(monkeypatch):
    subprocess.run(["make", "-sC", ROOT, "build/libblake3.so"], check=True)
    datagrams = [udp(TO_GROUP, bytes(size)) for size in (0, 1400, 5000)]
    expected = [tagged(one, SEALED) for one in datagrams], primitives.blake3(b"unkeyed")
    monkeypatch.setattr(primitives, "__file__", f"{ROOT}/build/primitives.py")
    monkeypatch.setattr(primitives, "_find_blake3", primitives._find_blake3.__wrapped__)
    monkeypatch.setitem(sys.modules, "blake3", None)
    assert ([tagged(one, SEALED) for one in datagrams], primitives.blake3(b"unkeyed")) == expected


def test_the_seal_is_that_of_rfc_8439():
    frame, keys = tagged(udp(), SEALED, ENCRYPTED), keys_of(SEALED, flow(A4, B4, 17, 5683, ENCRYPTED))
    associated = frame[FLAGS:TAG] + packed(A4) + packed(B4) + bytes(8)
    box = ChaCha20Poly1305(keys[10] + keys[11]).encrypt(frame[FLAGS + 4 : TAG], udp()[34:], associated)
    assert box == frame[PAYLOAD:] + frame[TAG:FREE_BITS]


@pytest.mark.parametrize("flags", [0, ENCRYPTED])
def test_where_a_changed_byte_dies(flags):
    for good in (tagged(udp(), SEALED, flags), tagged(udp(TO_GROUP), SEALED, flags)):
        assert verdicts(good) == (None, None)
        assert verdicts(flipped(good, -1)) == (None, "bad_seal")
        for at in (FLAGS + 15, TAG, MACS + 2):
            assert verdicts(flipped(good, at)) == ("bad_tag", "bad_tag")
        assert verdicts(flipped(good, PAYLOAD - 1)) == ("malformed", "malformed")


@pytest.mark.parametrize("flags", [0, ENCRYPTED])
def test_all_the_roots_of_the_macs_make_no_seal(flags):
    stolen = [*ROOTS[:10], bytes(16), bytes(16)]
    made = [tagged(udp(network), SEALED, flags, roots=stolen) for network in (V4, TO_GROUP)]
    made.append(tagged_frame(udp()[:12] + b"\x88\x92cyclic", parameters=SEALED, flags=flags, roots=stolen))
    recorded = tagged(udp(), SEALED, flags)
    keys = keys_of(SEALED, frames.flow_of(udp(), flags), roots=stolen)[:10]
    made += [frames.seal(flipped(recorded, at), SEALED, keys, macs_only=True) for at in (FLAGS + 15, TAG, -1)]
    assert [verdicts(frame) for frame in made] == [(None, "bad_seal")] * 6


def test_the_checks_of_an_encrypted_transport_header_wait_for_the_receiver():
    assert verdicts(resealed(flipped(tagged(udp(), SEALED), PAYLOAD + 3))) == ("wrong_port", "wrong_port")
    assert verdicts(resealed(flipped(tagged(udp(), SEALED, ENCRYPTED), PAYLOAD + 3))) == (None, "wrong_port")
    short = bytes(ETHER / IP(src=A4, dst=B4, proto=17) / udp()[34:41])
    assert verdicts(tagged(short, SEALED)) == ("malformed", "malformed")
    assert verdicts(tagged(short, SEALED, ENCRYPTED)) == (None, "malformed")


def test_what_is_malformed_once_the_epoch_is_known():
    good, framed = tagged(udp(), SEALED), tagged_frame(udp()[:12] + b"\x88\x92cyclic", parameters=SEALED)
    to_group = tagged(udp(TO_GROUP), SEALED)
    for frame in (changed(good, FREE_BITS, 32), changed(good, FREE_BITS + 1, 32), changed(framed, 47, 1)):
        assert verdicts(frame) == ("malformed", "malformed")
    assert verdicts(changed(to_group, FREE_BITS, 1)) == ("malformed", "malformed")
    assert verdicts(tagged(udp(TO_GROUP), SEALED, free_bits=(0, 8))) == (None, None)
    assert frames.verify(tagged(udp(), DEFAULT, ENCRYPTED), {EPOCH: (DEFAULT, {0: ROOTS[0]})}) == "malformed"
    assert frames.verify(tagged(udp(), DEFAULT, ENCRYPTED), {}) == "unknown_epoch"
    for how in ({"flags": ENCRYPTED}, {"free_bits": (0, 1)}):
        assert frames.verify(tagged(udp(), SEALED, epoch=129, **how), {129: ROUTER[EPOCH]}) == "malformed"


def test_a_network_shares_keys_and_revocations_but_not_tags():
    frame, network = tagged(udp(), SEALED, free_bits=(8, 4)), epoch(SEALED, networks=[(B4, 8)])
    assert verdicts(frame) == (None, "no_key")
    assert verdicts(frame, epoch(SEALED, networks=[(B4, 9)])) == (None, "no_key")
    assert verdicts(frame, network) == (None, None)
    assert verdicts(flipped(frame, 33), network) == ("bad_tag", "bad_tag")
    revoked = replace(network, revoked=[flow("192.0.2.0/28", "192.0.2.0/24", 17, 5683)])
    assert verdicts(frame, revoked) == (None, "revoked")
    assert bundle.decode(encode(revoked)).epochs == [revoked]


def test_encrypted_pieces_keep_their_fragment_header_clear():
    datagram = udp(payload=b"secret" * 150)
    made, keys = (
        pieces(datagram, flags=ENCRYPTED, parameters=SEALED),
        keys_of(SEALED, frames.flow_of(datagram, ENCRYPTED)),
    )
    assert [(Ether(piece)[HopperFragment].more, b"secret" in piece) for piece in made] == [(1, False), (0, False)]
    assert b"".join(frames.decrypt(piece, SEALED, keys)[34:] for piece in made) == datagram[34:]
    assert UDP not in Ether(made[0])


def test_ciphertext_is_neither_dissected_nor_untagged():
    frame = tagged(bytes(V4 / TCP(dport=502)), SEALED, ENCRYPTED)
    header = Ether(frame)[Hopper]
    assert header.flags.ENCRYPTED and header.flags.RESERVED_4 and isinstance(header.payload, Raw)
    assert Hopper(flags="RESERVED_4").flags == ENCRYPTED
    with pytest.raises(ValueError, match="encrypted"):
        frames.untag(frame)
    with pytest.raises(ValueError, match="seal is wrong"):
        frames.decrypt(flipped(frame, -1), SEALED, keys_of(SEALED, frames.claim_of(frame)[1]))


@pytest.mark.parametrize(("macs", "size", "problem"), [(31, 1, "1 to 30"), (2, 9, "1 to 8"), (14, 8, "8 to 108")])
def test_limits_of_the_parameters(macs, size, problem):
    with pytest.raises(ValueError, match=problem):
        Parameters(SEALED.suite, macs, size)


def test_a_sealed_bundle():
    secret = flow(B4, A4, 17, 5683, ENCRYPTED)
    share = replace(HOST, flows={secret: keys_of(SEALED, secret)}, revoked=[secret], root_keys={9: ROOTS[9]})
    data = encode(share, limits_replays=True)
    assert bytes.fromhex(f"001a 0055 01{packed(GROUP).hex():0<32} 00000012") in data
    assert bytes.fromhex("001d 0000  0005 0008 00000005 03 0a 02 01") in data
    assert bundle.decode(data).epochs == [share] and bundle.decode(data).limits_replays


@pytest.mark.parametrize(
    ("share", "problem"),
    [
        (epoch(SEALED, held=[10]), "root key's index"),
        (epoch(flows=[flow(A4, B4, 17, 1, ENCRYPTED)]), "an encrypted flow outside"),
        (epoch(revoked_networks=[(flow(A4, B4, 17, 1), (1, 0))]), "free bits outside"),
        (epoch(SEALED, revoked_networks=[(flow(A4, B4, 17, 1), (0, 1))]), "free bits set"),
        (epoch(SEALED, networks=[("239.0.0.0", 8)]), "a group's"),
        (replace(epoch(SEALED), receivers={bytes(4) + bytes([32]): ROOTS[:12]}), "32 free bits"),
        (replace(epoch(), receivers={bytes(4) + bytes([8]): ROOTS[:10]}), "a network outside"),
        (replace(epoch(SEALED), receivers={packed(B4): ROOTS[:10]}), "12 keys"),
    ],
)
def test_invalid_sealed_records(share, problem):
    with pytest.raises(bundle.BundleError, match=problem):
        bundle.decode(encode(share))
