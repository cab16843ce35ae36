"""`hopper policy`, and `apply --if-serial`."""

import base64
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hopper.state import history, state_at
from lab import ROOT
from support.upgrading import RELEASED, needs_the_release

FIRST = """\
version: 1
domain: plant
controller: scada
hosts:
  scada: {addresses: 10.0.1.10}  # Leitstand Süd
  plc: {addresses: 10.0.2.1}
flows:
  - {from: scada, to: plc, services: tcp/502}
"""
SECOND = FIRST.replace("flows:", "  new-plc: {addresses: 10.0.2.2}\nflows:")
STALE = FIRST.replace("tcp/502", "[tcp/502, ping]")


def shown(operator, options=""):
    return base64.b64decode(operator.json(f"policy {options}")["files"][0]["base64"]).decode()


def refusal(operator, text, options):
    Path("p.yaml").write_text(text)
    return operator.run(f"apply p.yaml --state state {options}", 1).err


@pytest.mark.parametrize(
    "encoding", ["utf-16", *(pytest.param(one, marks=pytest.mark.long) for one in ("utf-8-sig", "cp1252"))]
)
def test_the_policy_is_printed_byte_for_byte(operator, encoding):
    Path("p.yaml").write_bytes(data := FIRST.rstrip().replace("\n", "\r\n").encode(encoding))
    operator.json("apply p.yaml")
    done = subprocess.run(
        [sys.executable, "-m", "hopper", "policy", "--state", "state"], capture_output=True, check=True
    )
    assert done.stdout == data and b"--if-serial 1." in done.stderr
    operator.json("policy -o copy.yaml")
    assert Path("copy.yaml").read_bytes() == data


@pytest.mark.stores("sqlite", "postgresql")
def test_every_serial_has_its_policy(operator):
    operator.apply(FIRST)
    operator.json("rekey")
    operator.settle()
    assert operator.apply(SECOND)["serial"] == 5
    operator.apply(STALE, "--confirm-within 1h")
    operator.json("undo")
    assert [shown(operator, f"--serial {serial}") for serial in range(1, 8)] == [FIRST] * 4 + [SECOND, STALE, SECOND]
    for serial in ("0", "8", "5.1"):
        assert (
            f"has had no serial {serial}; it is at 7" in operator.run(f"policy --serial {serial} --state state", 1).err
        )


def test_a_stale_file_is_refused_with_who_and_what(operator, monkeypatch):
    operator.apply(FIRST, "--if-serial 0")
    monkeypatch.setenv("SUDO_USER", "maria")
    operator.apply(SECOND, "--if-serial 1")
    monkeypatch.setenv("SUDO_USER", "tom")
    for options in ("--if-serial 1", "--if-serial 1 --dry-run"):
        text = refusal(operator, STALE, options)
        assert "maria" in text and "+ host new-plc: 10.0.2.2" in text and "with --if-serial 2" in text
    assert "has had no serial 0" in refusal(operator, STALE, "--if-serial 0")
    assert "has had no serial 3" in refusal(operator, STALE, "--if-serial 3")
    assert shown(operator) == SECOND and not operator.apply(SECOND, "--if-serial 1")["changed"]
    assert operator.apply(STALE, "--if-serial 2")["changed"]


def test_what_an_apply_does_not_undo_is_nobody_coming_between(operator):
    operator.apply(SECOND)
    operator.apply(STALE, "--confirm-within 1h")
    for command in ("undo", "rekey", "enrol plc", "grant plc scada ping --for 1h --reason test", "revoke new-plc"):
        operator.json(command)
    assert "undo" in refusal(operator, STALE, "--if-serial 2")
    assert operator.apply(STALE, "--if-serial 1")["changed"]


def test_a_new_description_is_an_edition_of_the_serial_that_a_stale_file_cannot_undo(operator):
    operator.apply(FIRST)
    described = FIRST.replace("2.1}", "2.1, owner: maria}")
    Path("p.yaml").write_text(described)
    assert "as serial 1.1" in operator.run("apply p.yaml --state state").out
    assert [shown(operator, one) for one in ("", "--serial 1", "--serial 1.0")] == [described, described, FIRST]
    assert "+ plc: {addresses: 10.0.2.1, owner: maria}" in refusal(operator, STALE, "--if-serial 1")
    assert operator.apply(described + "# more\n", "--if-serial 1")["if_serial"] == "1.2"
    assert "+ # more" in refusal(operator, described, "--if-serial 1.1")
    assert operator.apply(STALE, f"--if-serial {operator.json('policy')['if_serial']}")["if_serial"] == "2"


def test_an_edition_whose_new_line_is_elsewhere_too_is_not_undone(operator):
    hosts = "version: 1\ndomain: plant\nflows: []\nhosts:\n"
    hosts += "".join(f"  h{at}:\n    owner: maria\n    addresses: 10.0.0.{at}\n" for at in (1, 2))
    operator.apply(stale := hosts.replace("    owner: maria\n", "", 1))
    operator.apply(hosts)
    assert "+ owner: maria" in refusal(operator, stale + "mtu: 1400\n", "--if-serial 1")


def test_the_oldest_policies_make_room(operator, monkeypatch):
    monkeypatch.setattr(history, "MAX_REVISIONS", 3)
    for mtu in range(1401, 1406):
        operator.apply(f"{FIRST}mtu: {mtu}\n")
    assert "1403" in shown(operator, "--serial 3")
    assert "kept from serial 3 on" in operator.run("policy --serial 2 --state state", 1).err
    with state_at("state").transaction() as opened:
        assert sum(name.startswith("history/") for name in opened.documents()) == 1 + 3


def test_a_restored_state_does_not_guess_at_serials_that_it_missed(operator):
    Path("secret").write_text("a long passphrase")
    operator.apply(FIRST)
    operator.json("backup -o backup --passphrase-file secret")
    operator.apply(SECOND)
    operator.apply(FIRST)
    operator.lose()
    operator.json("restore backup --log lost/changes.log --passphrase-file secret")
    assert shown(operator, "--serial 1") == FIRST
    assert "came after the backup" in refusal(operator, SECOND, "--if-serial 2")


def test_a_state_of_the_first_release_has_its_policy_and_starts_a_history(operator):
    stored = Path(ROOT, "tests/released/0.1.0")
    shutil.copytree(stored / "state", "state")
    text, serial = (stored / "policy.yaml").read_text(), operator.json("status")["serial"]
    assert shown(operator) == shown(operator, f"--serial {serial}") == text
    operator.apply(text.replace("mtu:", "mtu: 1400 #"), f"--if-serial {serial}")
    assert shown(operator, f"--serial {serial}") == text


@needs_the_release
def test_what_the_first_release_applies_in_between_is_noticed(operator):
    operator.apply(FIRST)
    for text in (STALE, SECOND):
        Path("p.yaml").write_text(text)
        subprocess.run(
            [RELEASED / "build/bin/hopper", "apply", "p.yaml", "--state", "state"], check=True, capture_output=True
        )
    operator.apply(SECOND)
    assert [shown(operator, f"--serial {serial}") for serial in (1, 3)] == [FIRST, SECOND]
    assert "are unknown" in operator.run("policy --serial 2 --state state", 1).err
    assert "+ host new-plc" in refusal(operator, FIRST, "--if-serial 1")
    operator.run("why scada new-plc ping --state state", 1)
    operator.json("grant scada new-plc ping --for 1h --reason test")
    assert operator.json("why scada new-plc ping")["allowed"]
