"""A state in PostgreSQL: what the database shows, and what is noticed of changes to it."""

import base64
import getpass
import re
import socket
import time
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

from hopper.bundle import Enrolment
from hopper.state import state_at
from hopper.state.postgres.database import Database
from hopper.state.postgres.session import LEADING, Address, Session
from hopper.state.store import StateError, UnavailableError
from hopper.util import clock
from lab.machine import wait_until
from support.offline_controller import running

POLICY = """\
version: 1
domain: plant
controller: admin
hosts:
  admin: {addresses: 10.0.1.5}
  scada: {addresses: 10.0.1.10}
  plc: {addresses: 10.0.2.21}
flows:
  - {from: scada, to: plc, services: [tcp/502]}
"""
KEYS = {"hopper_head": "format", "hopper_parts": "name", "hopper_log": "number"}

pytestmark = pytest.mark.stores("postgresql")


@pytest.fixture
def op(operator):
    operator.apply(POLICY)
    operator.json("enrol --all -o files")
    return operator


def ask(op, query, *parameters):
    return op.server.ask(op.database, query, *parameters)


def rows(op, table):
    return dict(ask(op, f"SELECT {KEYS[table]}, sealed FROM {table}"))


def put(op, table, key, sealed):
    ask(op, f"UPDATE {table} SET sealed = %s WHERE {KEYS[table]} = %s", sealed, key)


def test_a_dump_has_no_key_and_no_name(op, monkeypatch, state_key):
    with running(monkeypatch) as controller:
        controller.rounds(2, ["scada"])
    with state_at("state").transaction() as opened:
        domain, installations = opened.require(), opened.installations()
    secrets = [domain.secret, domain.control.epochs[0].seed, *domain.epochs[0].root_keys, b"scada"]
    secrets += [bytes.fromhex(state_key.read_text()), *(one.key for one in installations)]
    dump = op.server.dump(op.database)
    assert all(f"COPY {op.database}.{table} ".encode() in dump for table in KEYS) and b"heard" in dump
    for secret in secrets:
        forms = secret, secret.hex().encode(), secret.hex().encode().hex().encode(), base64.b64encode(secret)
        assert not any(form in dump for form in forms)


def test_every_row_that_is_changed_or_taken_from_before_is_noticed(op, monkeypatch):
    earlier = {table: rows(op, table) for table in KEYS}
    op.json("revoke scada")
    tried = 0
    for table in KEYS:
        for key, sealed in rows(op, table).items():
            others = [sealed[:-1] + bytes([sealed[-1] ^ 1]), b"", earlier[table].get(key, sealed[::-1])]
            for other in set(others) - {sealed}:
                put(op, table, key, other)
                with pytest.raises(Exception, match="damaged or was tampered with"), running(monkeypatch):
                    pass
                tried += 1
            put(op, table, key, sealed)
    assert tried > 30 and op.json("status")["serial"] == 2


@pytest.mark.parametrize(
    ("statement", "command"),
    [
        ("DELETE FROM hopper_parts WHERE name LIKE 'grants/1/%'", "bundle plc -o out"),
        ("DELETE FROM hopper_parts WHERE name LIKE 'installations/%'", "status"),
        ("DELETE FROM hopper_log WHERE number = 2", "log"),
        ("DELETE FROM hopper_head", "apply p.yaml"),
        ("DROP TABLE hopper_parts", "keys"),
    ],
)
def test_commands_notice_what_they_read(op, statement, command):
    op.json("revoke scada")
    ask(op, statement)
    assert "tampered with" in op.run(f"{command} --state state", 1).err


def test_changed_reports_are_noticed_and_stop_nothing(op, monkeypatch):
    ask(op, "INSERT INTO hopper_board VALUES ('heard', 1, 'made up'), ('facts', 1, 'made up')")
    assert "tampered with" in op.run("revoke scada --state state").err
    with running(monkeypatch) as controller:
        controller.rounds(1, ["plc"])
    op.capsys.readouterr()
    assert not op.run("status --state state").err


def test_a_transaction_that_another_threads_query_has_spoilt_is_not_taken_for_committed(op):
    with closing(Session(Address(op.server.url(op.database)))) as session:
        session.run("BEGIN")
        with pytest.raises(StateError):
            session.run("SELECT 1 / 0")
        with pytest.raises(UnavailableError, match="rolled back"):
            session.run("COMMIT")


def test_a_dump_that_is_loaded_again_is_noticed_and_revives_nothing(op):
    dump = op.server.dump(op.database)
    op.json("revoke scada")
    op.server.load(op.database, dump)
    assert "was rolled back (it is at serial 1, and was seen at 2)" in op.run("keys --state state", 1).err
    assert "issues nothing" in op.run("bundle scada -o out --state state", 1).err
    assert op.json("status")["waiting_for"] and op.json("log")["entries"][-1]["action"] == "notice a rollback"
    assert op.json("restore --finish")["serial"] > 1000
    assert "is revoked" in op.run("bundle scada -o out --state state", 1).err


def test_a_spare_that_a_rollback_has_lost_does_not_have_its_number_given_out_again(op):
    dump, keys = op.server.dump(op.database), op.json("keys --reveal")["epochs"]
    op.json("spare plc -o first")
    op.server.load(op.database, dump)
    assert "issue lost enrolments again" in op.run("spare plc -o second --state state", 1).err
    op.json("spare plc -o second")
    first, second = (Enrolment.decode(Path(name).read_bytes()).number for name in ("first", "second"))
    assert first < second and op.json("keys --reveal")["epochs"] == keys


def test_another_history_of_the_same_length_is_noticed(op, state_key):
    dump, witness = op.server.dump(op.database), state_key.with_name("state.key.seen")
    op.json("revoke scada")
    ours = witness.read_bytes()
    op.server.load(op.database, dump)
    witness.unlink()
    for _ in range(3):
        op.json("rekey --step")
    witness.write_bytes(ours)
    assert "was rolled back" in op.run("status --state state", 1).err
    op.json("restore --finish")
    assert state_at("state").read().revoked_nodes == ["scada"]


@pytest.mark.parametrize("way", ["move", "restore"])
def test_a_dump_from_before_the_domain_left_and_came_back_revives_nothing(op, way):
    dump = op.server.dump(op.database)
    if way == "move":
        op.json("move --to away")
        op.run("move --state away --to state")
    else:
        Path("phrase").write_text("correct horse battery")
        op.json("backup -o backup --passphrase-file phrase")
        ask(op, "DROP TABLE hopper_head, hopper_parts, hopper_log, hopper_board")
        op.json("restore backup --passphrase-file phrase --finish")
    op.json("revoke scada")
    op.server.load(op.database, dump)
    for _ in range(2):
        assert re.search("rolled back|issues nothing", op.run("bundle scada -o out --state state", 1).err)


def test_a_dump_does_not_bring_back_a_domain_that_has_moved(op):
    dump = op.server.dump(op.database)
    op.json("move --to away")
    op.server.load(op.database, dump)
    for _ in range(2):
        assert "before its domain was moved away" in op.run("bundle scada -o out --state state", 1).err


@pytest.mark.parametrize("controller", [running, nullcontext])
def test_a_command_on_a_machine_with_a_wrong_clock_goes_by_the_servers(op, monkeypatch, controller):
    monkeypatch.setattr(Database, "_servers_time", op.servers_clock)
    with controller(monkeypatch):
        pass
    first, real = op.json("grant plc scada tcp/22 --for 1h --reason repair")["grant"], time.time
    monkeypatch.setattr(clock, "_this_boot", lambda: "another machine's")
    monkeypatch.setattr(time, "time", lambda: real() + 7200)
    Path("p.yaml").write_text(f"# a comment\n{POLICY}")
    assert "ahead of the database server's" in op.run("apply p.yaml --state state").err
    second = op.json("grant plc scada tcp/23 --for 10m --reason repair")["grant"]
    assert op.json("status")["grants"] == [first, second] and second["expires"] < first["expires"]


@pytest.mark.parametrize("form", ["{}\r\n", "\ufeff{}", "  {}\n\n"])
def test_the_key_as_an_editor_saves_it(op, state_key, form):
    state_key.write_text(form.format(state_key.read_text().upper()))
    assert op.json("keys")["serial"] == 1


def test_each_fault_of_the_key_is_named(op, state_key, monkeypatch):
    assert "this is the state key" in op.run("bundle plc -o state.key --state state", 1).err
    for text, message in (("ab" * 32, "is not this database's key"), ("secret", "not a state key"), (None, "No such")):
        state_key.write_text(text) if text else state_key.unlink()
        assert message in op.run("apply p.yaml --state state", 1).err
    assert not state_key.exists()
    monkeypatch.delenv("HOPPER_STATE_KEY")
    assert "set HOPPER_STATE_KEY" in op.run("status --state state", 1).err


def test_each_fault_of_the_url_is_named_and_shows_no_password(op, tmp_path):
    url, nowhere = op.server.url(op.database), str(tmp_path).replace("/", "%2F")
    for place, message in (
        (url.replace("hopper@", "nobody:hunter2@"), 'role "nobody" does not exist'),
        (f"postgresql://hopper:hunter2@{nowhere}/plant", "cannot be reached"),
        (f"postgres://hopper@{nowhere}/plant?password=hunter2", "cannot be reached"),
        (f"postgresql://hopper:x@hunter2@{nowhere}/plant", "cannot be read"),
        (f"postgresql://hopper:hunter2/x@{nowhere}/plant", "cannot be read"),
        (f"postgresql://hopper:hunter2%zz@{nowhere}/plant", "cannot be read"),
        (f"mysql://hopper:hunter2@{nowhere}/plant", "give a directory, or a postgresql:// URL"),
        ("password=hunter2", "is no URL"),
        (f"postgresql:/hopper:hunter2@{nowhere}/plant", "is no URL"),
        (f"jdbc:postgresql://{nowhere}/plant?password=hunter2", "is no URL"),
        (op.server.url(op.server.create()), "no domain here"),
    ):
        error = op.run(f"status --state {place}", 1).err
        assert message in error and "hunter2" not in error


def test_the_log_names_the_user_and_the_machine(op, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "night-shift")
    op.json("revoke scada")
    lines = op.run("log --state state").out
    assert f"night-shift@{socket.gethostname()}: revoke" in lines and f"{getpass.getuser()}@" in lines


def test_a_backup_goes_from_either_store_to_the_other(op):
    Path("phrase").write_text("correct horse battery")
    keys, other = op.json("keys --reveal")["epochs"], op.server.url(op.server.create())
    for source, target in (("state", "copy"), ("copy", other)):
        op.run(f"backup -o backup --passphrase-file phrase --state {source}")
        op.run(f"log -o log --state {source}")
        op.run(f"restore backup --log log --passphrase-file phrase --state {target}")
        assert keys[0]["root_keys"][0] in op.run(f"keys --reveal --state {target}").out
    assert [entry["action"] for entry in state_at(other).log()] == ["apply", "enrol", "restore", "restore"]


def test_the_board_keeps_what_it_was_given_in_bounded_room(op):
    state, expected = state_at("state"), {bytes([key]): b"first" for key in range(40)}
    with closing(state.board()) as board:
        board.write({"heard": expected.items()})
        for turn in range(100):
            board.write({"heard": [(bytes([turn % 7]), b"%d" % turn), (bytes([20 + turn % 9]), None)]})
            expected[bytes([turn % 7])] = b"%d" % turn
            expected.pop(bytes([20 + turn % 9]), None)
            with closing(state.board()) as reader:
                assert turn % 10 or reader.read("heard") == expected
    assert 1 <= ask(op, "SELECT count(*) FROM hopper_board")[0][0] < 10


def test_one_of_many_leads_and_a_deposed_one_commits_nothing(op):
    state = state_at("state")
    seats = [state.claim(lambda: True) for _ in range(3)]
    try:
        assert wait_until(lambda: any(seat.take() for seat in seats))
        op.server.load(op.database, op.server.dump(op.database))
        time.sleep(0.6)
        assert state.has_leader()
        (first,) = (seat for seat in seats if seat.take())
        led = first.take()
        store, board = led.connect(write=True), led.board()
        with pytest.raises(UnavailableError), store.transaction(write=True):
            domain = store.require()
            store.save(domain, domain, "too late")
            ask(op, "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE classid = %s::oid", LEADING)
            assert wait_until(lambda: first.why_outdated() and state.has_leader())
        with pytest.raises(UnavailableError):
            board.write({"facts": [(b"reached", b"9")]})
        assert "too late" not in op.run("log --state state").out and not state.reports().reached
    finally:
        for seat in seats:
            seat.close()
    assert wait_until(lambda: not state.has_leader())
