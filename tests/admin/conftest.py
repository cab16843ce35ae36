import json
import secrets
import shutil
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from hopper.bundle import decode
from hopper.cli import main
from hopper.control.alarms import Alarms
from hopper.control.messages import Drop
from hopper.state import places, state_at
from hopper.state.postgres.database import Database
from hopper.state.reports import Heard
from hopper.state.sqlite.directory import Directory

FILES, TABLES = ("state.db", "changes.log"), ("hopper_head", "hopper_parts", "hopper_log")


class Operator:
    def __init__(self, capsys):
        self.capsys, self.server, self.database = capsys, None, None

    def snapshot(self):
        """Equal while nothing is written."""
        if not self.database:
            return tuple(Path("state", name).read_bytes() for name in FILES)
        return tuple(self.server.ask(self.database, f"SELECT * FROM {table} ORDER BY 1") for table in TABLES)

    def roll_back(self, snapshot):
        """Under any connection that is open."""
        if not self.database:
            return [Path("state", name).write_bytes(data) for name, data in zip(FILES, snapshot, strict=True)]
        for table, rows in zip(TABLES, snapshot, strict=True):
            self.server.ask(self.database, f"DELETE FROM {table}")
            for row in rows:
                self.server.ask(self.database, f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", *row)
        # So that only what the controller and the nodes know can show it.
        Path("state.key.seen").unlink()

    def lose(self):
        """The state goes, and its log stays as lost/changes.log."""
        if not self.database:
            return shutil.move("state", "lost")
        Path("lost").mkdir()
        self.run("log --state state -o lost/changes.log")
        self.database = self.server.create()

    def run(self, command, status=0):
        assert main(command.split()) == status
        return self.capsys.readouterr()

    def json(self, command):
        return json.loads(self.run(f"{command} --state state --json").out)

    def apply(self, text, options=""):
        Path("p.yaml").write_text(text)
        return self.json(f"apply p.yaml {options}")

    def bundle(self, node):
        self.run(f"bundle {node} --state state -o out")
        return decode(Path("out").read_bytes())

    def epochs(self, node):
        return self.bundle(node).epochs

    def settle(self):
        while self.json("keys")["rekey"]["step"]:
            self.json("rekey --step")

    def check(self, text):
        Path("p.yaml").write_text(text)
        return json.loads(self.run("check p.yaml --json").out)

    def refusal(self, text):
        """The one error in a policy."""
        Path("p.yaml").write_text(text)
        (error,) = json.loads(self.run("check p.yaml --json", 1).out)["errors"]
        return error


class Site:
    """Stands in for the controller: its table of drops, its file of reports, and its clock."""

    def __init__(self, operator, monkeypatch, policy, nodes, question):
        self.operator, self.policy, self.question, self.now = operator, policy, question, time.time()
        self.alarms = Alarms([], lambda *_: None, lambda: self.now)
        self.says = {node: {} for node in nodes}
        monkeypatch.setattr(time, "time", lambda: self.now)

    def start(self, policy=None):
        self.operator.apply(policy or self.policy)
        self.operator.json("enrol --all -o files")
        self.now += 100
        return self

    def domain(self):
        with state_at("state").transaction() as opened:
            return opened.require()

    def drop(self, node, flow, reason, let_through=False):
        self.alarms.add(self.domain(), node, Drop(flow, reason, 1, "eth0", let_through), 0)

    def publish(self):
        with state_at("state").transaction() as opened:
            domain, known = opened.require(), {one.node: one.identifier for one in opened.installations()}
        held = [epoch.number for epoch in domain.epochs], domain.sending, [one.number for one in domain.control.epochs]
        heard = [(known[node], Heard(self.now, domain.serial, *held, **said)) for node, said in self.says.items()]
        with closing(state_at("state").report_writer()) as writer:
            writer.write(heard, {"sightings": self.alarms.sightings(), "reached": domain.serial})

    def run(self, command, status=0):
        self.publish()
        return self.operator.run(f"{command} --state state", status)

    def why(self, question=None, status=0):
        return json.loads(self.run(f"why {question or self.question} --json", status).out)

    def causes(self, *arguments):
        return [one["cause"] for one in self.why(*arguments)["findings"]]


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("stores")
    if marker and "operator" in metafunc.fixturenames:
        metafunc.parametrize("operator", marker.args, indirect=True)


@pytest.fixture
def operator(request, tmp_path, monkeypatch, capsys):
    """Runs `hopper` in an empty folder. For a test of that store, the state `state` is a database."""
    monkeypatch.chdir(tmp_path)
    operator = Operator(capsys)
    if getattr(request, "param", None) == "postgresql":
        server = operator.server = request.getfixturevalue("database_server")
        request.getfixturevalue("state_key").write_text(secrets.token_hex(32))
        operator.database = server.create()

        def place(path):
            return state_at(server.url(operator.database)) if path == Path("state") else Directory(path)

        monkeypatch.setattr(places, "Directory", place)
        # Tests set the time of day, and the server's goes along.
        operator.servers_clock = Database._servers_time
        monkeypatch.setattr(Database, "_servers_time", lambda _: time.time())
    return operator


@pytest.fixture
def make_site(operator, monkeypatch):
    """Takes the usual policy, its nodes, and the usual question."""
    return partial(Site, operator, monkeypatch)
