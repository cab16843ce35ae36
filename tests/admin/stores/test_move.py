"""`hopper move`, from the state that the last release has left."""

import json
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from hopper.operations import moving
from hopper.state import Store, state_at
from support.upgrading import RELEASED, needs_the_release

STORED = Path(__file__).parents[2] / "released/0.1.0"


@pytest.fixture
def url(operator, database_server, state_key):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    return database_server.url(database_server.create())


def contents(place):
    state = state_at(place)
    with state.transaction() as opened, closing(state.board()) as board:
        domain, installations = opened.require(), opened.installations(ended_too=True)
        documents = {name: opened.document(name) for name in opened.documents()}
        log = [entry for entry in opened.log() if entry["action"] != "move"]
        rest = opened.policy(domain.policy_digest), documents, log, board.read("heard")
        return domain, {one.identifier: one for one in installations}, *rest


def test_there_and_back_with_the_same_keys(operator, url, state_key):
    operator.json("enrol plc --again -o new.enrolment")
    with state_at("state").transaction(write=True) as opened:
        opened.put_document("anything", b"else")
    before, bundle = contents("state"), operator.bundle("plc")
    assert all(before) and not all(one.key for one in before[1].values())
    assert "Created the state key" in operator.run(f"move --state state --to {url}").err
    assert contents(url) == before and state_key.stat().st_mode & 0o777 == 0o600
    assert not any(root in Path("state/state.db").read_bytes() for root in before[0].epochs[0].root_keys)
    for command in ("bundle plc -o out", "apply policy.yaml", "rekey", "enrol cell --again", "controller"):
        assert "the domain has moved to postgresql://hopper@" in operator.run(f"{command} --state state", 1).err

    operator.run(f"move --state {url} --to state")
    assert contents("state") == before and operator.bundle("plc") == bundle
    assert f"moved to {Path('state').absolute()}" in operator.run(f"bundle plc -o out --state {url}", 1).err
    operator.run(f"move --state state --to {url}")
    actions = [entry["action"] for entry in json.loads(operator.run(f"log --state {url} --json").out)["entries"]]
    assert contents(url) == before and actions[-4:] == [before[4][-1]["action"], "move", "move", "move"]


@needs_the_release
def test_the_last_release_cannot_issue_from_the_old_place_and_can_after_the_way_back(operator, url):
    def status(*command):
        return subprocess.run([RELEASED / "build/bin/hopper", *command, "--state", "state"], capture_output=True)

    operator.run(f"move --state state --to {url}")
    assert b"state format 2" in status("apply", "policy.yaml").stderr
    operator.run(f"move --state {url} --to state")
    assert b"revoked" in status("status").stdout and status("rekey", "--step").returncode == 0


@pytest.mark.parametrize(
    ("owner", "step", "usable"), [(moving, "_copy_board", ["state"]), (Store, "leave", ["state"]), (Store, "save", [])]
)
def test_a_move_that_is_cut_short_leaves_at_most_one_place_and_goes_on(operator, url, monkeypatch, owner, step, usable):
    before, real = contents("state"), getattr(owner, step)

    def power_cut(*arguments):
        if step != "save" or arguments[-1][0].startswith("from"):
            raise KeyboardInterrupt
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, power_cut)
        operator.run(f"move --state state --to {url}", 130)
    assert "was cut short" in operator.run(f"keys --state {url}", 1).err
    operator.run("apply policy.yaml --state another")
    assert "was cut short" in operator.run(f"move --state another --to {url}", 1).err
    operator.run("keys --state state", 0 if usable else 1)
    operator.run(f"move --state state --to {url}")
    assert contents(url) == before


def test_a_move_overwrites_no_domain_and_leaves_no_controller_behind(operator, url):
    operator.run(f"apply policy.yaml --state {url}")
    before = contents("state"), contents(url)
    for source, target in (("state", url), (url, "state"), ("state", "./state/"), (url, f"{url}&connect_timeout=9")):
        assert "holds the domain" in operator.run(f"move --state {source} --to {target}", 1).err
    assert "no domain here" in operator.run("move --state missing --to new", 1).err
    with closing(state_at(url).claim(lambda: True)) as seat:
        while not seat.take():
            pass
        assert "a controller is running" in operator.run(f"move --state {url} --to new", 1).err
    assert (contents("state"), contents(url)) == before and not Path("new").exists()
