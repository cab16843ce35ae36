"""Reading captures, `hopper untag`, and the Wireshark dissector in a real tshark."""

import gzip
import json
import os
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from scapy.layers.inet import ICMP, TCP
from scapy.layers.l2 import LLC, STP, Dot1Q, Dot3, Ether
from scapy.utils import RawPcapReader, RawPcapWriter

from hopper.cli import main
from hopper.protocol import ENCRYPTED, REPLY
from hopper.traffic.capture import Capture
from hopper.util.errors import HopperError
from lab import ROOT
from support import A_MAC, B_MAC, ETHER, SEALED, V4, V6, changed, pieces, tagged, tagged_frame, udp, vector_cases

READ_REGISTERS = bytes(V4 / TCP(sport=40000, dport=502, flags="PA") / bytes.fromhex("000100000006010300070002"))
GOOSE = bytes(ETHER / Dot1Q(vlan=7, type=0x88B8) / bytes.fromhex("0001000f0000000061058003726c79"))
SPANNING_TREE = bytes(Dot3(src=A_MAC, dst=B_MAC) / LLC() / STP())
NOBODY = 65534


def write(path, frames, link=1, snap=None, **options):
    with RawPcapWriter(str(path), linktype=link, **options) as writer:
        writer.write_header(None)
        for number, frame in enumerate(frames):
            writer.write_packet(frame[:snap], sec=1000 + number, usec=7, wirelen=len(frame))
    return path


def tshark(path, *fields, options=()):
    """From 4.4 on, tshark runs no script for root. Another user needs copies that it can read."""
    user = {} if os.geteuid() else {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    command = ["tshark", "-X", "lua_script:hopper.lua", "-r", path.name, "-T", "fields", *options]
    command += [f"-e{field}" for field in fields]
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for file in (path, Path(ROOT, "userspace/wireshark/hopper.lua")):
            os.chmod(shutil.copy(file, folder), 0o644)
        output = subprocess.check_output(command, text=True, cwd=folder, env={**os.environ, "HOME": folder}, **user)
    return [line.split("\t") for line in output.splitlines()]


def untag(capsys, source):
    assert main(["untag", str(source), "-o", f"{source}.plain", "--json"]) == 0
    with RawPcapReader(f"{source}.plain") as reader:
        return json.loads(capsys.readouterr().out), list(reader)


def test_tshark_takes_other_numbers(tmp_path):
    in_ip, in_ethernet = tagged(udp(dport=7)), tagged_frame(bytes(ETHER)[:12] + GOOSE[16:])
    others = [in_ip[:23] + bytes([200]) + in_ip[24:], in_ethernet[:12] + b"\x88\xb7" + in_ethernet[14:]]
    path = write(tmp_path / "capture", [in_ip, in_ethernet, *others])
    options = ["-o", "hopper.ip_protocol:200", "-o", "hopper.ethertype:0x88b7"]
    assert tshark(path, "hopper.port", options=options) == [[""], [""], ["7"], [str(0x88B8)]]


def test_tshark_decodes_what_is_inside(tmp_path):
    large = udp(V6, bytes(3000), dport=6000)
    frames = [
        tagged(READ_REGISTERS, sequence=9),
        tagged(udp(V6, b"x", 5000, 6000), flags=REPLY),
        tagged(bytes(V4 / ICMP())),
        tagged_frame(GOOSE),
        tagged_frame(SPANNING_TREE),
        *reversed(pieces(large, mtu=1500)),
        tagged_frame(GOOSE)[:40],
    ]
    fields = "_ws.col.Protocol", "hopper.sequence", "modbus.reference_num", "udp.length", "hopper.malformed"
    for passes in ((), ("-2",)):
        assert tshark(write(tmp_path / "in", frames), *fields, options=passes) == [
            ["Modbus/TCP", "9", "7", "", ""],
            ["UDP", "1", "", "9", ""],
            ["ICMP", "1", "", "", ""],
            ["GOOSE", "1", "", "", ""],
            ["STP", "1", "", "", ""],
            ["HOPPER", "3", "", "", ""],
            ["HOPPER", "2", "", "", ""],
            ["UDP", "1", "", "3008", ""],
            ["HOPPER", "1", "", "", "1"],
        ]


def test_tshark_shows_the_seal_and_leaves_ciphertext_alone(tmp_path):
    clear, secret = tagged(READ_REGISTERS, SEALED), tagged(READ_REGISTERS, SEALED, ENCRYPTED, free_bits=(8, 3))
    framed = tagged_frame(GOOSE, parameters=SEALED, flags=ENCRYPTED)
    first, last = pieces(udp(payload=bytes(700)), flags=ENCRYPTED, parameters=SEALED)
    to_network, old = tagged(udp(dport=6000), SEALED, free_bits=(8, 0)), tagged(udp(dport=6000))
    source = write(tmp_path / "in", [clear, secret, framed, first, last, to_network, old])
    names = "flags.encrypted", "seal", "free_bits.receiver", "free_bits.sender", "macs", "ciphertext"
    rows = tshark(source, "_ws.col.Protocol", *(f"hopper.{name}" for name in names))
    assert [row[0] for row in rows] == ["Modbus/TCP", *["HOPPER"] * 4, "UDP", "UDP"]
    assert [row[1] in ("1", "True") for row in rows] == [False, *[True] * 4, False, False]
    assert rows[0][2:] == [clear[50:66].hex(), "0", "0", clear[68:90].hex(), ""]
    assert rows[1][2:] == [secret[50:66].hex(), "8", "3", secret[68:90].hex(), secret[90:].hex()]
    assert [row[6] for row in rows[2:5]] == [framed[76:].hex(), first[98:].hex(), last[98:].hex()]
    assert rows[6][2:] == ["", "", "", old[50:70].hex(), ""]
    assert rows[5][2:5] == [to_network[50:66].hex(), "8", "0"]
    assert tshark(source, "hopper.free_bits.receiver", options=("-o", "hopper.tags:unsealed"))[5] == [""]


def test_tshark_takes_a_tag_for_sealed_if_its_free_bits_fit_the_addresses(tmp_path):
    v4, v6 = tagged(udp(), SEALED, free_bits=(16, 31)), tagged(udp(V6), SEALED, free_bits=(80, 125))
    source = write(tmp_path / "in", [v4, v6, changed(v4, 67, 32), changed(v6, 86, 128)])
    rows = tshark(source, "hopper.free_bits.receiver", "hopper.free_bits.sender")
    assert rows == [["16", "31"], ["80", "125"], ["", ""], ["", ""]]


def test_no_damage_breaks_the_dissector(tmp_path):
    chance = random.Random(1)
    seeds = [tagged(READ_REGISTERS), tagged_frame(GOOSE), *pieces(udp(payload=bytes(700)))]
    secret = {"parameters": SEALED, "flags": ENCRYPTED}
    seeds += [tagged(READ_REGISTERS, SEALED), tagged_frame(GOOSE, **secret), pieces(udp(), **secret)[0]]
    frames = [frame[:size] for frame in seeds for size in range(14, min(len(frame), 110))]
    for frame in map(bytearray, seeds * 200):
        frame[chance.randrange(18, min(len(frame), 100))] = chance.randrange(256)
        frames.append(bytes(frame))
    messages = [row[0] for row in tshark(write(tmp_path / "in", frames), "_ws.expert.message")]
    assert len(messages) == len(frames)
    assert [message for message in messages if "Lua" in message] == []


def test_untag_gives_back_each_original(tmp_path, capsys):
    cases = [(original, frame) for name, _, original, frame in vector_cases(ethernet=True) if "frag" not in name]
    cases += [(SPANNING_TREE, tagged_frame(SPANNING_TREE)), (udp(), udp()), (tagged(udp())[:60],) * 2]
    result, records = untag(capsys, write(tmp_path / "in", [frame for _, frame in cases]))
    assert (result["packets"], result["stripped"], result["malformed"]) == (len(cases), len(cases) - 2, 1)
    for (frame, _), (original, _) in zip(records, cases, strict=True):
        # A tagged IPv4 packet has DF set, whatever the original had.
        packet, wanted = Ether(frame), Ether(original)
        if "IP" in wanted and frame != original:
            wanted["IP"].flags, wanted["IP"].chksum = packet["IP"].flags, None
        assert frame == bytes(wanted)
    assert [(facts.sec, facts.usec) for _, facts in records][:2] == [(1000, 7000), (1001, 7000)]


def test_untag_copes_with_a_snap_length(tmp_path, capsys):
    original = udp(V6, bytes(range(200)))
    _, [(frame, facts)] = untag(capsys, write(tmp_path / "in", [tagged(original)], snap=128))
    assert (frame, facts.wirelen) == (original[: 128 - 36], len(original))


def test_untag_loses_no_file(tmp_path, capsys):
    source, other = write(tmp_path / "in", [tagged(udp())]), tmp_path / "other"
    before = source.read_bytes()
    other.write_text("no capture")
    assert main(["untag", str(source), "-o", str(source)]) == 1
    assert main(["untag", str(other), "-o", str(source)]) == 1
    assert "other: not a pcap or pcapng file" in capsys.readouterr().err
    assert (source.read_bytes(), len(list(tmp_path.iterdir()))) == (before, 2)


def test_untag_keeps_what_came_before_damage(tmp_path, capsys):
    source = write(tmp_path / "in", [tagged(udp(V6))] * 2)
    source.write_bytes(source.read_bytes() + b"\xff" * 16)
    assert main(["untag", str(source), "-o", str(tmp_path / "out")]) == 1
    assert "damaged after packet 2" in capsys.readouterr().err
    assert [record.frame for record in Capture(tmp_path / "out")] == [udp(V6)] * 2


def test_every_kind_of_file_gives_the_same_frames(tmp_path):
    frames = [udp(), udp(V6)]
    files = [write(tmp_path / "big-endian", frames, endianness=">"), tmp_path / "zipped", tmp_path / "next"]
    files[1].write_bytes(gzip.compress(files[0].read_bytes()))
    subprocess.run(["editcap", "-F", "pcapng", files[0], files[2]], check=True)
    for file in files:
        assert [record[:2] for record in Capture(file)] == [(1000_000007000, frames[0]), (1001_000007000, frames[1])]

    cooked = write(tmp_path / "cooked", [bytes(6) + frame[6:12] + bytes(2) + frame[12:] for frame in frames], 113)
    raw, radio = write(tmp_path / "raw", [frame[14:] for frame in frames], 101), write(tmp_path / "radio", frames, 127)
    subprocess.run(["mergecap", "-a", "-w", tmp_path / "mixed", files[0], cooked, raw, radio], check=True)
    mixed = Capture(tmp_path / "mixed")
    assert [record.frame[12:] for record in mixed] == [frame[12:] for frame in frames] * 3
    assert "left out 2 of link type 127" in mixed.warnings[0]


def test_damage_is_named(tmp_path):
    whole = write(tmp_path / "in", [udp()] * 3).read_bytes()
    Path(tmp_path / "in").write_bytes(whole[:-5])
    short = Capture(tmp_path / "in")
    assert len(list(short)) == 2
    assert short.warnings == [f"warning: {tmp_path}/in is cut short after packet 2"]
    Path(tmp_path / "in").write_bytes(whole + b"\xff" * 16)
    with pytest.raises(HopperError, match="damaged after packet 3: a packet of 4,294,967,295 bytes"):
        list(Capture(tmp_path / "in"))
