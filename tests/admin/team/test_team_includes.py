"""A policy in several files, and descriptions and owners."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest
import yaml

from hopper.policy import load

MAIN = """\
version: 1
domain: plant
include: [cells/*.yaml]
legacy: [arp]
hosts:
  scada: {addresses: 10.0.1.10}
"""
A = """\
hosts:
  plc-a: {addresses: 10.0.2.1, groups: plcs}
services: {modbus: tcp/502}
flows:
  - {from: scada, to: plcs, services: modbus}
"""
B = """\
# The second cell.
hosts:
  plc-b: {addresses: 10.0.3.1, groups: plcs}
flows:
  - {from: plc-b, to: plc-a, services: tcp/102}
"""
ONE_FILE = MAIN.replace("include: [cells/*.yaml]\n", "") + "flows: []\n"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def state_version():
    with closing(sqlite3.connect("state/state.db")) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


@pytest.fixture(autouse=True)
def cells(operator):
    write({"cells/a.yaml": A, "cells/b.yaml": B})


def test_the_files_make_one_policy_that_the_state_has_whole(operator):
    assert operator.check(MAIN)["included"] == ["cells/a.yaml", "cells/b.yaml"]
    operator.apply(MAIN)
    from_files = json.loads(operator.run("why plc-b plc-a tcp/102 --policy p.yaml --json").out)
    shutil.rmtree("cells")
    (rule,) = operator.json("why plc-b plc-a tcp/102")["rules"]
    assert (rule["file"], rule["line"]) == ("cells/b.yaml", 5) and from_files["rules"] == [rule]
    assert "  cells/a.yaml:5: {from: scada" in operator.run("why scada plc-b modbus --state state").out
    assert (
        "flow on line 5 of cells/b.yaml grants it the other way"
        in operator.run("why plc-a plc-b tcp/102 --state state", 1).out
    )


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("to: plc-a", "to: plc-c", "cells/b.yaml:5: unknown host, group or zone 'plc-c'"),
        ("102}", "102", "cells/b.yaml:5: invalid YAML"),
        ("  plc-b:", "  plc-b: {addresses: 10.0.3.2}\n  plc-b:", "cells/b.yaml:4: 'plc-b' is repeated from line 3;"),
        ("hosts:", "hosts:\n  plc-a: {}", "cells/b.yaml:3: 'plc-a' is repeated from line 2 of cells/a.yaml"),
        ("10.0.3.1", "10.0.1.10", "cells/b.yaml:3: address '10.0.1.10' already belongs to 'scada' on line 6 of p.yaml"),
        ("flows:", "legacy: arp\nflows:", "cells/b.yaml:4: legacy rule 'arp' is repeated from line 4 of p.yaml"),
        ("flows:", "stage: observe\nflows:", "cells/b.yaml:4: 'stage' holds for the whole domain"),
        ("flows:", "domain: other\nflows:", "cells/b.yaml:4: this file is for domain 'other'"),
        ("flows:", "include: ../p.yaml\nflows:", "cells/b.yaml:4: '../p.yaml' leads back to this file"),
        ("flows:", "include: c.yaml\nflows:", "cells/b.yaml:4: cannot include cells/c.yaml: No such file"),
        ("flows:", "include: x*.yaml\nflows:", "cells/b.yaml:4: no file matches 'x*.yaml', from cells"),
        ("flows:", "include: /etc/x.yaml\nflows:", "cells/b.yaml:4: '/etc/x.yaml' holds on one machine only"),
        ("flows:", "include: ../cells\nflows:", "cells/b.yaml:4: '../cells' is a directory"),
        (B, "\n", "cells/b.yaml:1: this file is empty"),
        ("second", "\x07", "cells/b.yaml:1: control character"),
        (
            "flows:",
            "tests: {from: scada, to: plc-b, service: tcp/any, expect: deny}\nflows:",
            "cells/b.yaml:4: test failed: 'scada' can reach 'plc-b' on tcp/502; "
            "narrow the flow on line 5 of cells/a.yaml",
        ),
    ],
)
def test_an_error_names_its_file_and_line(operator, old, new, error):
    write({"cells/b.yaml": B.replace(old, new)})
    assert operator.refusal(MAIN).startswith(error)


def test_each_file_is_read_once_and_leftovers_not_at_all(operator):
    write({f"cells/{name}": A for name in ("a.yaml~", "a.yaml.orig", ".a.yaml.swp", "#a.yaml#", "a_BASE_17.yaml")})
    write({"cells/a.yaml": A + "include: [b.yaml, '*']\n"})
    found = operator.check(MAIN.replace("cells/*.yaml", r"cells/*, '*.yaml', .\cells\a.yaml"))
    assert found["included"] == ["cells/a.yaml", "cells/b.yaml"] and not found["warnings"]


def test_a_file_that_adds_nothing_or_is_narrowly_missed_gets_a_warning(operator):
    write({"cells/c.yml": "hosts: {}", "cells/d.yaml": "# soon\n"})
    empty, missed = operator.check(MAIN)["warnings"]
    assert empty.startswith("cells/d.yaml:1: warning: this file has only comments")
    assert missed.startswith("p.yaml:3: warning: 'cells/*.yaml' leaves out 'cells/c.yml'")


def test_all_files_come_back_byte_for_byte_and_apply_again(operator):
    files = {
        "site/main.yml": "version: 1\ndomain: plant\ninclude: ['../cells/*.yaml', süd/**/*.yaml]\n",
        "site/süd/deep/c.yaml": ONE_FILE.encode("utf-16"),
        "cells/b.yaml": B.replace("\n", "\r\n").encode("utf-8-sig"),
    }
    write(files)
    operator.json("apply site/main.yml")
    written = operator.json("policy -o out")
    assert written["written"] == "out/policy/main.yml" and not written["warnings"]
    for name in (*files, "cells/a.yaml"):
        assert Path("out", name.replace("site/", "policy/")).read_bytes() == Path(name).read_bytes()
    again = operator.json("apply out/policy/main.yml")
    assert (again["changed"], again["if_serial"]) == (False, "1")
    assert "-o DIR writes them all" in operator.run("policy --state state").err
    assert operator.run("policy --file ../cells/a.yaml --state state").out == A
    assert "exists" in operator.run("policy -o out --state state", 1).err
    assert "give -o a directory" in operator.run("policy -o one.yaml --state state", 1).err
    write({"out/cells/old.yaml": "hosts: {}"})
    assert "includes other files than it did" in operator.json("policy -o out --force")["warnings"][0]


@pytest.mark.long
def test_names_beyond_ascii_work_with_no_locale(operator):
    write({"p.yaml": MAIN.replace("]", ", süd/*.yaml]", 1), "süd/kühlung.yaml": "hosts: {}"})
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for command in ("apply p.yaml", "policy -o out"):
        subprocess.run(
            [sys.executable, "-m", "hopper", *command.split(), "--state", "state"], env=ascii_only, check=True
        )
    assert Path("out/süd/kühlung.yaml").exists()


def test_a_trial_goes_back_to_files_that_are_gone(operator):
    main = MAIN + "controller: scada\n"
    operator.apply(main)
    Path("cells/b.yaml").unlink()
    operator.apply(main, "--confirm-within 1h")
    operator.run("why scada plc-b modbus --state state", 2)
    operator.json("undo")
    assert operator.json("why scada plc-b modbus")["allowed"]


def test_a_restored_state_waits_for_the_digest_that_check_shows(operator):
    write({"secret": "a long passphrase"})
    operator.apply(MAIN)
    operator.json("backup -o backup --passphrase-file secret")
    write({"cells/b.yaml": B.replace("102", "103")})
    operator.apply(MAIN)
    operator.lose()
    (waiting,) = operator.json("restore backup --log lost/changes.log --passphrase-file secret")["waiting_for"]
    digest = operator.check(MAIN)["sha256"]
    assert digest in waiting and digest in operator.run("check p.yaml").out
    operator.apply(MAIN)
    assert operator.json("status")["waiting_for"] == []
    assert operator.run("policy --serial 1 --file cells/b.yaml --state state").out == B


def test_import_knows_the_included_names_and_adds_to_the_main_file(operator):
    write({"p.yaml": MAIN, "m.csv": "Source,Destination,Port\nscada,plc-a,tcp/502\nplc-a,10.0.3.1,tcp/502\n"})
    found = json.loads(operator.run("import m.csv --policy p.yaml -o p.yaml --force --json").out)
    assert found["added"]["flows"] == 1 and "from: plc-a, to: plc-b, services: [modbus]" in found["diff"]
    operator.run("why plc-a plc-b modbus --policy p.yaml")
    assert "includes this file" in operator.run("import m.csv --policy p.yaml -o cells/a.yaml --force", 1).err


def test_the_schema_fits_a_main_file_and_an_included_one(operator):
    validator = jsonschema.Draft7Validator(json.loads(operator.run("schema").out))
    assert all(validator.is_valid(yaml.safe_load(text)) for text in (MAIN, A, B))
    assert not validator.is_valid({"version": 1, "domain": "plant"})


@pytest.mark.parametrize("flows", ["[]", "{from: scada, to: hmi, services: ping, expires: 2999-01-01}"])
def test_a_description_and_an_owner_change_no_bundle(operator, flows):
    plain = ONE_FILE.replace("flows: []", f"  hmi: {{addresses: 10.0.1.11}}\nflows: {flows}")
    operator.apply(plain)
    before = operator.bundle("scada")
    applied = operator.apply(plain.replace("1.10}", '1.10, owner: Zoë, description: "main\\n console"}'))
    after = operator.bundle("scada")
    assert not applied["changed"] and not applied["rekey_started"]
    assert (after.serial, after.epochs) == (before.serial, before.epochs)
    host = load("p.yaml").hosts["scada"]
    assert (host.owner, host.description) == ("Zoë", "main console")
    assert "control character" in operator.refusal(plain.replace("1.10}", '1.10, owner: "\\e[2J"}'))


@pytest.mark.parametrize(
    "newer",
    [
        MAIN + "controller: scada\n",
        ONE_FILE + "controller: scada\ninclude:\n",
        ONE_FILE.replace("10}", "10, owner: }") + "controller: scada\n",
        ONE_FILE + "controller: {host: scada, grant_rekey_every: 1h}\n",
    ],
)
def test_the_state_has_the_newer_version_while_the_first_release_could_not_read_its_policy(operator, newer):
    older = ONE_FILE + "controller: scada\nmtu: 1400\n"
    operator.apply(newer)
    assert state_version() == 2
    operator.apply(older, "--confirm-within 1h")
    assert state_version() == 2
    operator.json("confirm")
    assert state_version() == 1
