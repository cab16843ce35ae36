"""The leader fails at each step of a change, under traffic. `-rP` shows how long each takeover took."""

import contextlib
import itertools
import signal
import time

import pytest

from hopper.state import state_at
from lab.machine import wait_until


@contextlib.contextmanager
def killed(pair, leader):
    pair.controllers[leader].finish(pair.running.pop(leader), signal.SIGKILL)
    yield
    pair.start_controller(leader)


@contextlib.contextmanager
def frozen(pair, leader):
    pair.controllers[leader].signal(pair.running[leader], signal.SIGSTOP)
    yield
    pair.controllers[leader].signal(pair.running[leader], signal.SIGCONT)


def cut_off(*hubs):
    @contextlib.contextmanager
    def fault(pair, leader):
        """The database's hub only stops forwarding, so the leader sees no loss of carrier there."""
        for hub in hubs:
            getattr(pair, hub).ip(f"link set dev {leader} {'down' if hub == 'switch' else 'nomaster'}")
        yield
        for hub in hubs:
            getattr(pair, hub).ip(f"link set dev {leader} up master hub")

    return fault


@contextlib.contextmanager
def database_restarted(pair, leader):
    pair.stop_database()
    pair.start_database()
    yield


FAULTS = {
    "killed": killed,
    "frozen": frozen,
    "cut off": cut_off("switch", "database"),
    "cut off from the database": cut_off("database"),
    "cut off from the plant": cut_off("switch"),
    "database restarted": database_restarted,
}


class Drill:
    """Holds a change at each of its steps, by keeping one node or another from answering."""

    def __init__(self, pair, faults):
        self.pair, self.faults, self.state = pair, itertools.cycle(faults), state_at(pair.domain.place)
        self.holders = ["scada", "plc"]
        self.roots, self.generations = {}, {}

    @contextlib.contextmanager
    def holding(self):
        self.pair.signal(self.holders[0], signal.SIGSTOP)
        yield
        self.pair.signal(self.holders[0], signal.SIGCONT)
        self.pair.domain.run("status", "--wait", "2m")
        self.check()

    def step_on(self):
        """Exactly one step: the other holder has taken the present one, and will not take the next."""
        serial, (holder, other) = self.state.outline().serial, self.holders
        assert wait_until(lambda: self.pair.are_current(other))
        self.pair.signal(other, signal.SIGSTOP)
        self.pair.signal(holder, signal.SIGCONT)
        self.holders.reverse()
        assert wait_until(lambda: self.state.outline().serial > serial), self.pair.words()

    def strike(self, step):
        name, (leader, _), serial = next(self.faults), self.pair.leader(), self.check().serial
        starts, began = self.pair.starts(), time.monotonic()
        with FAULTS[name](self.pair, leader):
            self.pair.await_service(starts)
            print(f"{step}, {name}: {time.monotonic() - began:.1f} s")
        assert self.check().serial == serial
        # The holder has not answered the new leader, and is waited for all the same.
        assert "going on without" not in str(self.pair.words())

    def check(self):
        """No number and no key comes a second time."""
        with self.state.transaction() as opened:
            domain, installations = opened.outline(), opened.installations()
        for epoch in domain.epochs:
            assert self.roots.setdefault(epoch.number, epoch.root_keys) == epoch.root_keys
        assert len({keys[0] for keys in self.roots.values()}) == len(self.roots)
        for one in installations:
            assert one.generation >= self.generations.get(one.identifier, 0)
            self.generations[one.identifier] = one.generation
        serials = [entry["serial"] for entry in self.state.log()]
        assert serials == sorted(serials) and "catch up" not in str(self.state.log())
        return domain

    def through_a_rekey(self, *command):
        with self.holding():
            self.pair.domain.run(*command)
            for step in ("learn", "switch", "retire"):
                assert self.state.outline().step == (None if step == "retire" else step)
                self.strike(f"{command[0]}, {step}")
                if step != "retire":
                    self.step_on()

    def through_a_revocation(self):
        source, sink = self.pair.datagrams("laptop", 5001)
        source.send(b"before")
        assert sink.recv(100) == b"before"
        self.through_a_rekey("revoke", "laptop")
        return source, sink

    def through_trials(self):
        more, domain = self.pair.policy + "  - {from: plc, to: scada, services: udp/162}\n", self.pair.domain
        with self.holding():
            domain.apply(more, "--confirm-within", "1h")
            self.strike("trial, applied")
            assert 3000 < self.state.outline().trial.seconds_left() < 3600
            domain.run("confirm")
            self.strike("trial, confirmed")
        with self.holding():
            domain.apply(more.replace("162", "162-163"), "--confirm-within", "2s")
            assert wait_until(lambda: not self.state.outline().trial)
            self.strike("trial, undone")
        with self.state.transaction() as opened:
            assert opened.policy(opened.outline().policy_digest) == more.encode()


def stays_revoked(pair, source, sink):
    revoked_at = next(entry["serial"] for entry in state_at(pair.domain.place).log() if entry["action"] == "revoke")
    assert pair.nodes["laptop"].show()["serial"] == revoked_at - 1
    before = pair.nodes["router"].drops().get("unknown_epoch", 0)
    source.send_all([b"after"] * 500)
    assert wait_until(lambda: pair.nodes["router"].drops().get("unknown_epoch", 0) >= before + 500)
    assert not sink.receive_all()
    assert pair.status()["laptop"]["state"] == "revoked"


def test_a_revocation_goes_on_through_a_kill_a_restart_of_the_database_and_a_cut(pair):
    with pair.losing_nothing():
        ends = Drill(pair, ["killed", "database restarted", "cut off from the database"]).through_a_revocation()
    stays_revoked(pair, *ends)


@pytest.mark.long
@pytest.mark.parametrize("fault", FAULTS)
def test_each_step_of_a_rekey_a_trial_and_a_revocation(pair, fault):
    drill = Drill(pair, [fault])
    with pair.losing_nothing():
        drill.through_a_rekey("rekey")
        drill.through_trials()
        ends = drill.through_a_revocation()
    stays_revoked(pair, *ends)


@pytest.mark.long
def test_with_the_database_down_the_leader_serves_from_memory_and_commands_refuse(pair):
    leader, standby = pair.leader()
    pair.kill("plc")
    pair.domain.apply(pair.policy + "  - {from: plc, to: scada, services: udp/162}\n")
    assert wait_until(lambda: pair.are_current("scada"))
    pair.stop_database(signal.SIGINT)
    assert wait_until(lambda: (pair.role(leader), pair.role(standby)) == ("serving from memory", "standing by"))
    with pytest.raises(RuntimeError, match="the database cannot be reached"):
        pair.domain.run("revoke", "laptop")
    pair.start("plc")
    assert wait_until(lambda: pair.nodes["plc"].show()["serial"] == 2)
    assert pair.has_address(leader) and not pair.has_address(standby)
    metrics = pair.controllers[leader].run("curl -qs --noproxy '*' 127.0.0.1:9254/metrics")
    assert "hopper_controller_database_up 0.0" in metrics and "hopper_controller_leader 1.0" in metrics
    pair.start_database()
    pair.leader()
    pair.domain.run("rekey", "--wait", "2m")
    assert pair.are_current()
