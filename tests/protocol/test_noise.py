"""The initiator in C and the responder in Python, on the handshake's published known answers."""

import ctypes
import json
from ctypes import c_size_t, c_uint64
from pathlib import Path

import pytest
from nacl.bindings import crypto_scalarmult_base, crypto_shorthash_siphash24
from nacl.exceptions import CryptoError

from hopper.control.joining.noise import Responder
from support import flipped
from support.join_link import core, room_for

VECTOR = json.loads((Path(__file__).parents[1] / "vectors-noise.json").read_text())
KNOWN = {name: bytes.fromhex(value) for name, value in VECTOR.items() if name.startswith(("init_", "resp_"))}
PAYLOADS, MESSAGES = ([bytes.fromhex(one[part]) for one in VECTOR["messages"]] for part in ("payload", "ciphertext"))


def damaged(message):
    return [*(flipped(message, at) for at in range(len(message))), *(message[:at] for at in range(len(message)))]


def test_the_initiator_gives_the_known_answers_and_takes_no_other():
    library = core()
    noise = room_for(library, "noise")

    def written(function, at, payload, *arguments):
        place = ctypes.create_string_buffer(bytes(at) + payload, 200)
        size = function(noise, *arguments, place, c_size_t(len(payload)))
        return place.raw[:size]

    def read(function, at, message, *arguments):
        place = ctypes.create_string_buffer(message)
        return place.raw[at : len(message) - 16] if function(noise, *arguments, place, c_size_t(len(message))) else None

    start = (KNOWN[f"init_{name}"] for name in ("prologue", "remote_static", "ephemeral"))
    assert written(library.hopper_noise_write_first, 32, PAYLOADS[0], *start) == MESSAGES[0]
    assert {read(library.hopper_noise_read_second, 32, wrong) for wrong in damaged(MESSAGES[1])} == {None}
    assert read(library.hopper_noise_read_second, 32, MESSAGES[1]) == PAYLOADS[1]
    pair = KNOWN["init_static"] + crypto_scalarmult_base(KNOWN["init_static"])
    assert written(library.hopper_noise_write_third, 48, PAYLOADS[2], pair) == MESSAGES[2]
    assert KNOWN["init_ephemeral"] not in noise.raw
    assert {read(library.hopper_noise_read, 0, wrong, c_uint64(0)) for wrong in damaged(MESSAGES[3])} == {None}
    assert read(library.hopper_noise_read, 0, MESSAGES[3], c_uint64(0)) == PAYLOADS[3]
    assert written(library.hopper_noise_write, 0, PAYLOADS[4], c_uint64(0)) == MESSAGES[4]
    assert read(library.hopper_noise_read, 0, MESSAGES[5], c_uint64(1)) == PAYLOADS[5]


def test_the_responder_gives_the_known_answers_and_takes_no_other():
    own = KNOWN["resp_prologue"], KNOWN["resp_static"], KNOWN["init_remote_static"]
    for wrong in [*damaged(MESSAGES[0]), bytes(48)]:
        with pytest.raises(CryptoError):
            Responder(*own, wrong)
    responder = Responder(*own, MESSAGES[0])
    assert responder.payload == PAYLOADS[0]
    assert responder.write_second(KNOWN["resp_ephemeral"], PAYLOADS[1]) == MESSAGES[1]
    for wrong in damaged(MESSAGES[2]):
        with pytest.raises(CryptoError):
            responder.read_third(wrong)
    transport, payload = responder.read_third(MESSAGES[2])
    assert (transport.theirs, payload) == (crypto_scalarmult_base(KNOWN["init_static"]), PAYLOADS[2])
    assert [transport.write(number, PAYLOADS[3 + 2 * number]) for number in (0, 1)] == MESSAGES[3::2]
    assert transport.read(0, MESSAGES[4]) == PAYLOADS[4]


def test_a_rank_is_siphash():
    seed, session, counter = bytes(range(16)), 0x0102030405060708, 0xA1B2C3D4
    digest = crypto_shorthash_siphash24(session.to_bytes(8, "little") + counter.to_bytes(4, "little"), seed)
    assert core().hopper_join_rank(seed, c_uint64(session), ctypes.c_uint32(counter)) == int.from_bytes(
        digest, "little"
    )
