"""The sections `joining`, `greeters` and `authorities`, as people type and paste them."""

import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from hopper import policy
from support.joining import POLICY, Certified

KEY = "00112233445566778899aabbccddeeff"
MAKER = Certified("CN=Root")
DEVICE = Certified("CN=Pumpe \u00e4 7,OU=a\\+b,O=Acme\\, Inc.,C=DE", MAKER)


def joining_of(text):
    return policy.parse((POLICY + text).encode(), "", 0).settings.joining


@pytest.mark.parametrize(
    "typed", [KEY, f"{{key: {KEY.upper()}}}", f"'{bytes.fromhex(KEY).hex(':')}'", f"{KEY[:16]} {KEY[16:]}"]
)
def test_a_fingerprint_in_any_spelling(typed):
    assert joining_of(f"joining:\n  plc: {typed}").nodes["plc"].key.hex() == KEY


@pytest.mark.parametrize("form", ["oneline", "RFC2253", "compat", "utf8,sep_comma_plus_space,esc_2253"])
def test_a_subject_as_openssl_prints_it(form):
    shown = subprocess.check_output(["openssl", "x509", "-noout", "-subject", "-nameopt", form], input=DEVICE.pem)
    entry = f"joining:\n  plc: {{ca: acme, subject: {json.dumps(shown.decode(), ensure_ascii=False)}}}"
    found = joining_of(MAKER.as_authority() + entry).nodes["plc"]
    assert found.subject == "C=DE, CN=Pumpe \u00e4 7, O=Acme\\, Inc., OU=a\\+b"


def test_pem_however_yaml_has_it():
    block = MAKER.as_authority(crl=MAKER.crl(DEVICE))
    short = f"authorities:\n  acme: {json.dumps('Issuer: Root' + (MAKER.pem + MAKER.crl(DEVICE)).decode())}"
    (found,) = {
        str(joining_of(text).authorities)
        for text in (block, block.replace("|", ">"), block.replace("\n", "\r\n"), short)
    }
    assert len(joining_of(block).authorities["acme"].revoked) == 1 and str(MAKER.der) in found


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"joining: {{plc: {KEY[1:]}}}", "invalid fingerprint"),
        (f"joining: {{pcl: {KEY}}}", "unknown node 'pcl'; did you mean 'plc'"),
        (f"joining: {{plc: {KEY}, drive: {KEY}}}", "give each machine its own key"),
        ("joining: {plc: }", "needs either 'key', or 'ca' and 'subject'"),
        ("joining: {plc: {ca: acme}}", "needs either"),
        ("joining: {plc: {ca: acme, subject: CN=a}}", "unknown authority 'acme'"),
        (MAKER.as_authority() + "joining: {plc: {ca: acme, subject: CN=a, O=b}}", "put the subject in quotes"),
        (MAKER.as_authority() + "joining: {plc: {ca: acme, subject: plc-7}}", "invalid subject 'plc-7'"),
        (MAKER.as_authority() + "joining: {plc: {ca: acme, subject: 'O=Acme, Inc.'}}", "put a \\ before a comma"),
        ("authorities: {acme: acme.pem}", "paste the whole text in PEM"),
        (DEVICE.as_authority(), "is no authority's"),
        (MAKER.as_authority().replace("M", "", 1), "damaged or cut short"),
        (MAKER.as_authority().rpartition("-----END")[0], "damaged or cut short"),
        (MAKER.as_authority(crl=Certified("CN=Root").crl()), "no certificate here has signed"),
        (MAKER.as_authority(crl=MAKER.key_pem), "it has a private key"),
    ],
    ids=lambda value: value[-30:] if "BEGIN" not in value else "pem",
)
def test_mistakes_name_their_cause(operator, text, cause):
    assert cause in operator.refusal(POLICY + text)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("greeters: {edge: down}", "", "nobody passes joiners on"),
        ("{edge: down}", "{edge: }", "has 0 interfaces"),
        ("{edge: down}", "[edge]", "not a mapping"),
        ("controller: {host: admin, patience: 2s, drain: 0.05s}", "", "joining needs a controller"),
        ("10.0.2.21, router: 10.0.2.1/24", "10.0.2.21, unmanaged: true", "neither joins nor greets"),
    ],
)
def test_a_plant_in_which_nobody_could_join_is_refused(operator, old, new, cause):
    assert cause in operator.refusal(POLICY.replace(old, new) + f"joining: {{plc: {KEY}}}")


def test_only_those_concerned_get_new_records_and_no_file(operator):
    Path("cell.yaml").write_text(f"joining: {{plc: {KEY}}}")
    operator.apply(POLICY + "include: cell.yaml")
    bundles = {node: operator.bundle(node) for node in ("plc", "edge", "core")}
    assert [(one.join_rate, one.greets_on) for one in bundles.values()] == [(100, []), (100, ["down"]), (0, [])]
    assert operator.json("enrol --all -o files")["files"].keys() == {"admin", "scada", "drive", "core", "edge"}
    assert operator.json("why scada plc ping") and operator.json("status")["greeters"] == {"edge": ["down"]}


def test_release_0_1_0_gets_no_state_from_which_it_would_lose_a_shut_key(operator):
    def version():
        with closing(sqlite3.connect("state/state.db")) as database:
            return database.execute("PRAGMA user_version").fetchone()[0]

    plain, versions = POLICY.replace("greeters: {edge: down}", ""), []
    for revokes in (False, True):
        operator.apply(POLICY + f"joining: {{plc: {KEY}}}")
        versions.append(version())
        if revokes:
            operator.json("revoke plc")
        operator.apply(plain)
        versions.append(version())
    assert versions == [2, 1, 2, 2]
