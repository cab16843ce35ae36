"""The firmware's core with the options of cortex_m/minimal.h, and of cortex_m/sealed.h."""

import subprocess

import pytest
from scapy.layers.inet import IP

from hopper import layer
from hopper.protocol import ENCRYPTED, Parameters
from lab import ROOT
from support import A4, A_MAC, B4, B6, ETHER, SEALED, V6, cases, encode, epoch, flipped, flow, tagged, udp, vector_cases
from support.control import enrolment
from support.cortex_m import RECORDS, Board, header_of

IMAGE, SEALED_IMAGE = "cortex-m-minimal", "cortex-m-sealed"
LEFT_OUT = ("IPv6", "jumbo", "reply", "fragment")


@pytest.fixture
def board():
    return Board(image=IMAGE).load(addresses=[B4])


def test_vectors():
    table = [case for case in vector_cases() if case[1].suite == "aes-sha256"]
    for name, parameters, original, frame in (case for case in table if not any(word in case[0] for word in LEFT_OUT)):
        board = Board(image=IMAGE).load(parameters, addresses=[B4])
        assert board.receive(frame)[:2] == (layer.untag(frame), "passed"), name
        header = header_of(frame)
        board = Board(A_MAC, IMAGE).start_at(header.instance, header.sequence)
        board.load(parameters, addresses=[A4], flows=[layer.flow_of(original, header.flags)])
        assert board.send(original).wire == [(0, frame)], name


def test_each_reason_with_ipv6_as_untagged(board):
    for name, frame, verdict in cases.ip_cases():
        # Its stack cannot join pieces.
        verdict = "too_big" if verdict == "passed" and "piece" in name else verdict
        board.restart()
        assert board.verdicts([frame]) == ["untagged" if "IPv6" in name else verdict], name


def test_refuses_what_it_was_built_without(board):
    for data, reason in {
        encode(epoch(addresses=[B4, B6])): "IPv6",
        encode(epoch(Parameters("speck-blake3"), addresses=[B4])): "suite",
        encode(epoch(SEALED, addresses=[B4])): "suite",
        encode(epoch(Parameters(macs=11), addresses=[B4])): "CONFIG_HOPPER_MACS",
        encode(epoch(addresses=[B4], held=[0, 1])): "CONFIG_HOPPER_FORWARDER",
        encode(epoch(addresses=[B4], flows=[flow(B4, A4, 17, port) for port in range(4)])): "CONFIG_HOPPER_BUNDLE_ROOM",
        enrolment(): "CONFIG_HOPPER_FOLLOW",
    }.items():
        assert reason in board.take_file(data)
    assert board.verdicts([tagged(udp()), tagged(udp(V6))]) == ["passed", "untagged"]


def test_the_smallest_tables_last_through_a_rekey(board):
    stranger = udp(ETHER / IP(src="192.0.2.7", dst=B4))
    assert board.take_file(encode(epoch(addresses=[B4]), epoch(number=6, send=False, addresses=[B4]))) is None
    for number in (5, 6):
        frames = [tagged(frame, epoch=number) for frame in (udp(), udp(dport=1), udp(dport=2), stranger, udp())]
        assert board.verdicts(frames) == ["passed", "passed", "no_room", "no_room", "replay"]


def test_it_says_what_it_was_built_without():
    for image, suite in ((IMAGE, 1), (SEALED_IMAGE, 3)):
        records, suites = Board(image=image).abilities()
        assert (suites, RECORDS["ROOT_KEY"] in records, RECORDS["NETWORK"] in records) == ({suite}, False, suite == 3)


@pytest.mark.parametrize("flags", [0, ENCRYPTED])
def test_the_sealed_suite_alone_has_room_for_its_most_macs_and_the_seals_keys(flags):
    board = Board(image=SEALED_IMAGE).start_at(1, 1).load(SEALED, addresses=[B4], flows=[flow(A4, B4, 17, 5683, flags)])
    frames = [tagged(udp(), SEALED, flags, sequence=number) for number in (1, 2, 3)]
    assert [board.sent(udp()) for _ in frames] == [[frame] for frame in frames]
    assert board.verdicts([*frames, flipped(frames[0], -1)]) == ["passed"] * 3 + ["bad_seal"]
    assert "suite" in board.take_file(encode(epoch(addresses=[B4])))
    assert "CONFIG_HOPPER_MACS" in board.take_file(encode(epoch(Parameters(SEALED.suite, 11), addresses=[B4])))


@pytest.mark.parametrize(
    ("image", "ciphers"), [(IMAGE, {"aes", "sha256"}), (SEALED_IMAGE, {"siphash", "chacha20", "poly1305", "blake3"})]
)
def test_an_image_carries_only_the_ciphers_of_its_suite(image, ciphers):
    command = ["arm-none-eabi-objdump", "--disassemble", "--line-numbers", f"{ROOT}/build/tests/{image}.elf"]
    code = subprocess.check_output(command, text=True)
    # Our own ciphers may be inlined, and then show only as the source of instructions.
    signs = {name: f"common/{name}.h" for name in ("speck", "siphash", "chacha20", "poly1305", "blake3")}
    signs |= {"aes": "<hopper_board_aes_cbc>", "sha256": "<hopper_board_sha256>"}
    assert {name for name, sign in signs.items() if sign in code} == ciphers
