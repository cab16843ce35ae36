import json
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from hopper.bundle import decode
from hopper.cli import main
from hopper.control.alarms import Alarms
from hopper.control.messages import Drop
from hopper.state import state_at
from hopper.state.reports import Heard


class Operator:
    def __init__(self, capsys):
        self.capsys = capsys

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


@pytest.fixture
def operator(tmp_path, monkeypatch, capsys):
    """Runs `hopper` in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Operator(capsys)


@pytest.fixture
def make_site(operator, monkeypatch):
    """Takes the usual policy, its nodes, and the usual question."""
    return partial(Site, operator, monkeypatch)
