"""common/, compiled for this machine under the undefined-behaviour sanitizer."""

import ctypes
import random
import struct
import zlib

import blake3
import pytest
from cryptography.hazmat.primitives.poly1305 import Poly1305

from hopper import bundle, layer
from hopper.protocol import ENCRYPTED, Parameters, family
from lab import ROOT
from support import (
    A4,
    ALL_SUITES,
    B4,
    B6,
    BROADCAST,
    DEFAULT,
    EPOCH,
    ROOTS,
    SEALED,
    SEALED_ROOTS,
    SEALED_VECTORS,
    VECTORS,
    VERDICTS,
    cases,
    encode,
    epoch,
    every_length,
    flipped,
    flow,
    legacy_cases,
    packed,
    sealed_vector_cases,
    tagged,
    udp,
    vector_cases,
)
from support import sealed_cases as sealed
from support.control import control_epoch, controlled

WINDOW = 4032


@pytest.fixture(scope="module")
def core():
    library = ctypes.CDLL(f"{ROOT}/build/tests/core.so")
    library.core_verify.restype = library.core_bundle_error.restype = library.core_resolve.restype = ctypes.c_char_p
    library.core_rewrite.restype = library.core_window_accept.restype = ctypes.c_bool
    library.core_window_take.restype = ctypes.c_bool
    return library


def c_parameters(parameters):
    return bytes([ALL_SUITES.index(parameters.suite) + 1, parameters.macs, parameters.mac_bytes, parameters.tag_length])


def verify(core, frame, parameters=DEFAULT, roots=ROOTS, opens=False):
    copy = ctypes.create_string_buffer(frame, len(frame))
    return core.core_verify(copy, len(frame), EPOCH, c_parameters(parameters), b"".join(roots), opens).decode()


def rewrite(core, frame, parameters, roots=ROOTS):
    copy = ctypes.create_string_buffer(frame, len(frame))
    assert core.core_rewrite(copy, len(frame), c_parameters(parameters), b"".join(roots))
    return copy.raw


@pytest.mark.parametrize("case", VECTORS["derivations"] + SEALED_VECTORS["derivations"])
def test_derivations(core, case):
    receiver, sender = packed(case["receiver"]), packed(case["sender"])
    free_bits = case.get("receiver_free_bits", 0), case.get("sender_free_bits", 0)
    stored = struct.pack(
        ">BBBxHBB16s16s", family(sender), case["flags"], case["protocol"], case["port"], *free_bits, receiver, sender
    )
    keys = ctypes.create_string_buffer(16), ctypes.create_string_buffer(16)
    root = SEALED_ROOTS[0] if case["suite"] == SEALED.suite else ROOTS[0]
    core.core_derive(ALL_SUITES.index(case["suite"]) + 1, root, stored, *keys)
    assert [key.raw.hex() for key in keys] == [case["receiver_key_0"], case["flow_key_0"]]


def test_vectors(core):
    for known, roots in ((vector_cases(ethernet=True), ROOTS), (sealed_vector_cases(), SEALED_ROOTS)):
        for name, parameters, _, frame in known:
            assert verify(core, frame, parameters, roots) == "passed", name
            assert rewrite(core, frame, parameters, roots) == frame, name


@pytest.mark.parametrize(("suite", "flags"), [*((suite, 0) for suite in ALL_SUITES), (SEALED.suite, ENCRYPTED)])
def test_agrees_with_scapy_on_every_length(core, suite, flags):
    for _, frame in every_length(suite, flags):
        assert verify(core, frame, Parameters(suite)) == "passed"
        assert rewrite(core, frame, Parameters(suite)) == frame


def test_each_reason_of_the_sealed_suite(core):
    for name, frame, in_transit, at_the_end in sealed.table():
        assert verify(core, frame, SEALED) == sealed.forwarders_verdict(frame, range(10)) == in_transit, name
        assert (layer.receive(frame, [sealed.receiver()]) or "passed") == at_the_end, name
        # With the root keys, no receiver's keys are missing.
        assert verify(core, frame, SEALED, opens=True) == at_the_end.replace("no_key", "passed"), name


def test_agrees_with_scapy_on_damaged_sealed_frames(core):
    for frame in sealed.mutations(15000):
        assert verify(core, frame, SEALED) == sealed.forwarders_verdict(frame, range(10)), frame.hex()


def test_each_reason(core):
    table = cases.frame_cases()
    assert {name: verify(core, frame) for name, frame, _ in table} == {name: verdict for name, _, verdict in table}


@pytest.mark.parametrize("parameters", [Parameters(macs=3, mac_bytes=11), Parameters(macs=2, mac_bytes=16)])
def test_every_byte_of_a_tag_counts(core, parameters):
    frame, used = tagged(udp(), parameters), parameters.macs * parameters.mac_bytes
    verdicts = [verify(core, flipped(frame, cases.TAG + at), parameters) for at in range(parameters.tag_length)]
    assert verdicts == ["bad_tag"] * used + ["malformed"] * (parameters.tag_length - used)


def test_agrees_with_scapy_on_damaged_frames(core):
    epochs = {EPOCH: (DEFAULT, dict(enumerate(ROOTS[:10])))}
    for frame in cases.mutations(20000):
        assert verify(core, frame) == (layer.verify(frame, epochs, broadcasts=[BROADCAST]) or "passed"), frame.hex()


def admitter(core, **settings):
    """Judges frames by a bundle's legacy rules, at a time in seconds."""
    data = encode(epoch(), **settings)
    allowances = ctypes.create_string_buffer(ctypes.c_size_t.in_dll(core, "core_allowances_size").value)

    def admit(frames, now=1.0):
        at, size = ctypes.c_uint64(int(now * 1e9)), ctypes.c_size_t(len(data))
        return [VERDICTS[core.core_admit(data, size, frame, len(frame), allowances, at)] for frame in frames]

    return admit


def test_legacy_rules(core):
    for settings, admitted, refused in [*legacy_cases.rule_cases(), legacy_cases.sender_case()]:
        verdicts = admitter(core, **settings)(admitted + refused)
        assert verdicts == ["legacy"] * len(admitted) + ["untagged"] * len(refused), settings


def test_each_sender_has_an_allowance_of_its_own(core):
    admit, (flood, others) = admitter(core, legacy={"arp": 10}), legacy_cases.flood()
    assert admit(flood) == ["legacy"] * 10 + ["rate_limited"] * 290
    assert set(admit(others)) == {"legacy"}
    assert [admit(flood, now).count("legacy") for now in (1, 1.5, 60)] == [0, 5, 10]


def test_blake3_agrees_with_the_reference(core):
    data, digest = random.Random(0).randbytes(65553), ctypes.create_string_buffer(32)
    for length in {0, 1, 63, 64, 65, len(data)} | {1024 * k + d for k in range(1, 65) for d in (-1, 0, 1)}:
        for key in (None, data[-32:]):
            core.core_blake3(key, data, length, digest)
            assert digest.raw == blake3.blake3(data[:length], key=key).digest(), length


def test_siphash_gives_its_authors_answers(core):
    key, out = bytes(range(16)), ctypes.create_string_buffer(16)
    # What a MAC covers is 32 to 71 bytes long.
    for length, answer in ((32, 0x7127512F72F27CCE), (63, 0x958A324CEB064572)):
        core.core_siphash(key, bytes(range(length)), length, out)
        assert out.raw[:8] == answer.to_bytes(8, "little")
    core.core_siphash128(key, bytes(range(8)), 8, out)
    assert out.raw.hex() == "3b62a9ba6258f5610f83e264f31497b4"


def test_chacha20_gives_the_block_of_rfc_8439(core):
    blocks = ctypes.create_string_buffer(64)
    core.core_chacha20(bytes(range(32)), bytes.fromhex("000000090000004a00000000"), 1, blocks, 1)
    assert blocks.raw.hex().startswith("10f1e7e4d13b5915500fdd1fa32071c4")
    assert blocks.raw.hex().endswith("b5129cd1de164eb9cbd083e8a2503c4e")


def test_poly1305_gives_the_answers_of_rfc_8439_and_of_openssl(core):
    def poly1305(key, message):
        out = ctypes.create_string_buffer(16)
        core.core_poly1305(key, message, len(message), out)
        return out.raw

    def number(value, size=16):
        return (value % 256**size).to_bytes(size, "little")

    # Appendix A.3, vectors 5 to 9, in which the sum comes close to the prime.
    assert poly1305(number(2, 32), number(-1)) == number(3)
    assert poly1305(number(2) + number(-1), number(2)) == number(3)
    assert poly1305(number(1, 32), number(-1) + number(-16) + number(0x11)) == number(5)
    assert poly1305(number(1, 32), number(-1) + b"\xfb" + b"\xfe" * 15 + b"\x01" * 16) == number(0)
    assert poly1305(number(2, 32), number(-3)) == number(-6)
    chance = random.Random(5)
    for _ in range(5000):
        words = [chance.choice([bytes(4), b"\xff" * 4, b"\xff" * 4, chance.randbytes(4)]) for _ in range(40)]
        key, message = b"".join(words[:8]), b"".join(words[8:])[: 16 * chance.randint(0, 8)]
        assert poly1305(key, message) == Poly1305.generate_tag(key, message)


@pytest.mark.parametrize("start", [0, 2**64 - 3_000_000])
def test_window_matches_a_set(core, start):
    chance, window, seen, head = random.Random(2), (ctypes.c_uint64 * 65)(), set(), start
    core.core_window_accept(window, ctypes.c_uint64(start))
    seen.add(start)
    for _ in range(40000):
        step = chance.choice([1, 1, 64, -1, -WINDOW, 1 - WINDOW, chance.randint(-5000, 70)])
        number = max(start, head + (9000 if chance.random() < 0.002 else step))
        expected = number not in seen and head - number < WINDOW
        assert core.core_window_accept(window, ctypes.c_uint64(number)) == expected
        seen.add(number)
        head = max(head, number)


@pytest.mark.parametrize("head", [5000, 5055, 5056])
def test_a_restored_window_refuses_all_up_to_its_head(core, head):
    window = (ctypes.c_uint64 * 65)()
    core.core_window_restore(window, ctypes.c_uint64(head))
    order = [head + 70, *range(head + 70)]
    accepted = [number for number in order if core.core_window_accept(window, ctypes.c_uint64(number))]
    assert sorted(accepted) == list(range(head + 1, head + 71))


def taker(core):
    """Gives those of some numbers that a window with one page of holes takes, at a time in seconds."""
    window = (ctypes.c_uint64 * 65)()
    page = ctypes.create_string_buffer(ctypes.c_size_t.in_dll(core, "core_page_size").value)
    return lambda numbers, now=0: [
        one for one in numbers if core.core_window_take(window, page, ctypes.c_uint64(one), ctypes.c_uint64(now))
    ]


@pytest.mark.parametrize("start", [0, 2**63, 2**64 - 20_000])
def test_a_number_that_was_overtaken_is_taken_once(core, start):
    take, chance, numbers = taker(core), random.Random(3), range(start, start + 20_000)
    slow = {*chance.sample(numbers[1:], 8), *numbers[700:1000]}
    fast = [one for one in numbers if one not in slow]
    assert take(fast) == fast
    assert take(chance.sample(fast, len(fast))) == []
    assert sorted(take(chance.sample([*numbers] * 2, 40_000))) == sorted(slow)


def test_holes_last_two_minutes_and_then_make_room(core):
    take = taker(core)
    take(range(1, 20_000, 2))
    assert (take([2], 119), take([4], 120)) == ([2], [])
    take(range(20_001, 24_200, 2), 120)
    assert take([20_002], 120) == [20_002]


def test_what_a_jump_skips_is_no_hole(core):
    take, far = taker(core), 100_010
    take([0, far, *range(far + 1, far + 10_000)])
    assert take(range(far)) == list(range(far - WINDOW + 1, far))


def full_bundle():
    flows = [flow(B4, A4, 6, 502)]
    share = {"held": [1, 3], "addresses": [B4, B6], "flows": flows, "revoked": [flow(A4, B4, 17, 9)]}
    epochs = epoch(Parameters(macs=4), **share), epoch(Parameters("speck-blake3", 4), 6, send=False, **share)
    extras = {"interfaces": ["eth*"], "neighbours": {packed(A4): bytes(6)}, "note": b"note"}
    return controlled(*epochs, legacy={"arp": 100}, **extras)


def sealed_bundle():
    gone = [(flow("192.0.2.0", B4, 17, 9, ENCRYPTED), (0, 8))]
    share = sealed.receiver(held=[1, 9], flows=[flow(B4, A4, 6, 502, ENCRYPTED)], revoked_networks=gone)
    return controlled(share, limits_replays=True)


def test_only_a_sealed_data_epoch_has_secrets_and_networks(core):
    def error(data):
        return core.core_bundle_error(data, len(data))

    secret = [flow(B4, A4, 17, 9, ENCRYPTED)]
    assert error(sealed_bundle()) is None
    assert error(encode(epoch(flows=secret)))
    assert error(encode(epoch(revoked=secret)))
    assert error(controlled(control=[epoch(SEALED, 1, flows=secret)]))
    assert error(controlled(control=[epoch(SEALED, 1, networks=[(B4, 8)])]))
    assert error(encode(epoch(SEALED, revoked_networks=[(flow(A4, B4, 17, 9), (0, 8))])))
    # The seal's roots go to no forwarder.
    assert error(encode(epoch(SEALED, held=[10])))


def test_any_damage_to_a_bundle_is_found(core):
    data = full_bundle()
    assert core.core_bundle_error(data, len(data)) is None
    for at in range(len(data)):
        assert core.core_bundle_error(flipped(data, at, 1 << at % 8), len(data))
        assert core.core_bundle_error(data, at)


@pytest.mark.parametrize("make", [full_bundle, sealed_bundle])
def test_takes_no_bundle_that_python_refuses(core, make):
    data, taken = make()[:-4], 0
    original = bundle.decode(make())
    for at in range(len(data)):
        for bit in (1, 0x10):
            body = flipped(data, at, bit)
            mutant = body + struct.pack(">I", zlib.crc32(body))
            if core.core_bundle_error(mutant, len(mutant)) is None:
                assert bundle.decode(mutant) != original
                taken += 1
    assert 0 < taken < 2 * len(data)


def resolve(core, data, old=b"", room=1 << 16):
    """The whole bundle, or the reason why not."""
    buffer, length = ctypes.create_string_buffer(data, room), ctypes.c_size_t(len(data))
    error = core.core_resolve(buffer, ctypes.byref(length), ctypes.c_size_t(room), old, ctypes.c_size_t(len(old)))
    return error.decode() if error else buffer.raw[: length.value]


def share(number, send):
    return epoch(number=number, send=send, held=[number], flows=[flow(B4, A4, 6, number)])


def test_keep_records_are_filled_in_from_the_old_bundle(core):
    old = controlled(share(5, True), share(6, False))
    assert resolve(core, controlled(kept={5: False, 6: True}), old) == controlled(share(5, False), share(6, True))
    assert resolve(core, controlled(share(7, False), kept={6: True}), old) == controlled(
        share(6, True), share(7, False)
    )
    assert resolve(core, controlled(kept={0: False}), old) == old
    assert resolve(core, old) == old


def test_a_kept_epoch_loses_its_encrypted_flows_when_senders_leave_it(core):
    clear, secret = flow(B4, A4, 6, 1), flow(B4, A4, 6, 2, ENCRYPTED)

    def sealed_share(number, send, flows=(secret, clear)):
        return epoch(SEALED, number, send=send, flows=flows, revoked=[flow(A4, B4, 6, 3, ENCRYPTED)])

    old = controlled(sealed_share(5, True), sealed_share(6, False))
    assert resolve(core, controlled(kept={5: True, 6: False}), old) == old
    assert resolve(core, controlled(kept={0: False}), old) == old
    left = controlled(sealed_share(5, False, [clear]), sealed_share(6, True))
    assert resolve(core, controlled(kept={5: False, 6: True}), old) == left


def test_keep_takes_nothing_that_is_missing_foreign_or_too_large(core):
    old, wanting = controlled(share(5, True)), controlled(kept={5: True})
    assert b"not whole" in core.core_bundle_error(wanting, len(wanting))
    assert "does not have" in resolve(core, controlled(kept={6: True}), old)
    assert "too large" in resolve(core, wanting, old, room=len(old) - 1)
    assert resolve(core, wanting, old, room=len(old)) == old
    assert "checksum" in resolve(core, flipped(wanting, 60), old)
    for foreign in (b"", controlled(share(5, True), node="other"), controlled(share(5, True), domain_id=b"x" * 16)):
        assert "does not have" in resolve(core, wanting, foreign)
        assert resolve(core, controlled(kept={0: False}), foreign) == controlled()


def test_control_epochs_stand_alone_but_have_one_for_sending(core):
    def error(data):
        return core.core_bundle_error(data, len(data))

    assert error(controlled()) is None
    assert error(controlled(control=[control_epoch(), control_epoch(2)]))
    assert error(controlled(control=[control_epoch(send=False)]))
    assert error(controlled(epoch(), control=[]))
    assert error(controlled(control=[], controllers={}))
    assert error(controlled(controllers={packed(A4): 1, packed(B4): 1}))
    assert error(controlled(interfaces=["x" * 16]))
