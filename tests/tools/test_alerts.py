"""The Prometheus alert rules, with the real promtool and the programs' real metrics."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from hopper.cli import main
from hopper.control import metrics
from hopper.protocol import DROPS
from hopper.state import state_at
from hopper.state.survey import STATES
from lab import ROOT
from support.hopperd import Site
from support.offline_controller import running

RULES = Path(ROOT, "packaging/alerts.yml")
ALL = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
MANUAL = Path(ROOT, "docs/monitoring.md").read_text()

A, B = 'job="hopper-controller",instance="a"', 'job="hopper-controller",instance="b"'
NODE, PLC = 'job="hopperd",instance="n"', f'{A},node="plc"'
# A value a minute. What goes wrong does so in minute 15, and the alerts are read in minute 22.
RISES, FALLS, ENDS = "0x14 1x80", "1x14 0x80", "1x14 stale"
WELL = {
    **{f"up{{{at}}}": "1x90" for at in (A, B, NODE)},
    **{f"hopper_controller_database_up{{{at}}}": "1x90" for at in (A, B)},
    f"hopper_controller_leader{{{A}}}": "1x90",
    f"hopper_controller_leader{{{B}}}": "0x90",
    f'hopper_controller_build_info{{{A},domain="d"}}': "1x90",
    f"hopper_controller_serial{{{A}}}": "7x90",
    f"hopper_controller_rekeying{{{A}}}": "0x14 1x10 0x70",
    f'hopper_controller_node_state{{{PLC},state="current"}}': "1x90",
    f"hopper_controller_node_passed_packets_total{{{PLC}}}": "0+500x90",
    f'hopper_controller_node_dropped_packets_total{{{PLC},reason="untagged"}}': "0+500x90",
    f'hopper_node_info{{{NODE},domain="d",node="plc"}}': "1x90",
    f"hopper_node_passed_packets_total{{{NODE}}}": "0+500x90",
    **{f"hopper_node_{name}{{{NODE}}}": "1x90" for name in ("keys_loaded", "controller_up", "repairs_total")},
    **{f"hopper_node_{name}{{{NODE}}}": "0x90" for name in ("open", "bypassed", "problem")},
    **{f"hopper_controller_node_{name}{{{PLC}}}": "0x90" for name in ("open", "bypassed", "problem")},
}
TOLD = f'hopper_controller_node_dropped_packets_total{{{PLC},reason="%s"}}'
SEEN = f'hopper_node_dropped_packets_total{{{NODE},reason="%s"}}'
IDLE = f'hopper_controller_rule_idle_seconds{{{A},rule="line 9",from="a",to="b",services="ping"}}'
LEADS = f"hopper_controller_leader{{{A}}}", f"hopper_controller_leader{{{B}}}"
# What differs from a plant that is well, the minute, and the alerts that fire then, once each.
CASES = [
    ({}, 22, ""),
    ({}, 80, ""),
    ({LEADS[0]: FALLS}, 22, "NoLeader"),
    ({LEADS[0]: "1x14 0 1x70"}, 16, ""),
    ({LEADS[0]: ENDS, LEADS[1]: RISES, f"up{{{A}}}": FALLS}, 22, "ControllerDown"),
    ({LEADS[0]: ENDS, LEADS[1]: ENDS, f"up{{{A}}}": FALLS, f"up{{{B}}}": FALLS}, 17, "NoLeader"),
    ({LEADS[1]: RISES}, 22, "SeveralLeaders"),
    ({f"hopper_controller_database_up{{{A}}}": FALLS}, 22, "DatabaseDown"),
    ({f"hopper_controller_rekeying{{{A}}}": RISES}, 80, "RekeyStuck"),
    ({f"hopper_controller_recovering{{{A}}}": RISES}, 50, "RecoveryStuck"),
    ({f'hopper_controller_dropped_packets_total{{{A},reason="bad_tag"}}': "_x15 1x70"}, 22, "ControllerForgedPackets"),
    ({f'hopper_controller_dropped_packets_total{{{A},reason="bad_tag"}}': "3x90"}, 5, ""),
    ({f'hopper_controller_node_state{{{PLC},state="silent"}}': "_x15 1x70"}, 22, "NodeSilent"),
    ({f'hopper_controller_node_state{{{PLC},state="updating"}}': "_x15 1x70"}, 22, ""),
    ({f'hopper_controller_node_state{{{PLC},state="updating"}}': "_x15 1x70"}, 35, "NodeBehind"),
    ({TOLD % "bad_tag": "_x15 1x70"}, 22, "ForgedPackets"),
    ({TOLD % "bad_tag": "_x15 1x70"}, 30, ""),
    ({TOLD % "bad_tag": "4x90"}, 5, ""),
    ({TOLD % "bad_seal": "4x14 5x70"}, 22, "ForgedPackets"),
    ({TOLD % "bad_tag": "_x15 1x70", SEEN % "bad_tag": RISES}, 22, "ForgedPackets"),
    ({SEEN.replace("dropped", "would_drop") % "bad_tag": RISES, SEEN % "bad_tag": "0x90"}, 22, "ForgedPackets"),
    # The standby takes over an old count, and then a new one.
    *(
        (
            {
                TOLD % "bad_tag": "4x14 stale",
                TOLD.replace(A, B) % "bad_tag": f"_x15 {count}x70",
                f'hopper_controller_build_info{{{B},domain="d"}}': "1x90",
            },
            22,
            alerts,
        )
        for count, alerts in ((4, ""), (5, "ForgedPackets"))
    ),
    ({SEEN % "replay": "0+2x90"}, 22, ""),
    ({SEEN % "replay": "0+50x90"}, 22, "ReplayedPackets"),
    ({SEEN % "no_room": RISES}, 22, "NodeOutOfRoom"),
    *(
        (dict.fromkeys(sources, RISES), 22, f"Node{name.title()}")
        for name in ("open", "bypassed", "problem")
        for both in [(f"hopper_node_{name}{{{NODE}}}", f"hopper_controller_node_{name}{{{PLC}}}")]
        for sources in (both[:1], both[1:], both)
    ),
    ({IDLE: "2590000+60x90"}, 22, ""),
    ({IDLE: "2590000+60x90"}, 40, "FlowUnused"),
    ({f"up{{{NODE}}}": FALLS}, 22, "DaemonDown"),
    ({f"hopper_node_keys_loaded{{{NODE}}}": FALLS}, 22, "NodeWithoutKeys"),
    ({f"hopper_node_controller_up{{{NODE}}}": FALLS}, 22, "NodeCutOff"),
    ({f"hopper_node_repairs_total{{{NODE}}}": RISES}, 22, "NodeMeddledWith"),
]


def promtool(*arguments, given=None):
    command = [Path(ROOT, "build/prometheus/usr/bin/promtool"), *arguments]
    done = subprocess.run(command, input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_and_the_manuals_set_up_are_valid(tmp_path):
    promtool("check", "rules", "--lint-fatal", RULES)
    settings = re.search("```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]
    (tmp_path / "prometheus.yml").write_text(settings.replace("/usr/share/hopper", str(RULES.parent)))
    promtool("check", "config", tmp_path / "prometheus.yml")


def test_each_trouble_raises_its_alert_and_no_other(tmp_path):
    def case(changes, minute, alerts):
        firing = [{"labels": f'{{alertname="Hopper{name}"}}', "value": 1} for name in alerts.split()]
        question = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "name": str(changes),
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in (WELL | changes).items()],
            "promql_expr_test": [{"expr": question, "eval_time": f"{minute}m", "exp_samples": firing}],
        }

    tests = {"rule_files": [str(RULES)], "evaluation_interval": "1m", "tests": [case(*one) for one in CASES]}
    (tmp_path / "tests.yml").write_text(yaml.safe_dump(tests))
    promtool("test", "rules", tmp_path / "tests.yml")


def test_each_alert_has_a_case_and_a_row_in_the_manual():
    alerts = {rule["alert"]: rule["labels"]["severity"] for rule in ALL if "alert" in rule}
    assert alerts == dict(re.findall(r"^\| `(Hopper\w+)` \| (\w+) ", MANUAL, re.MULTILINE))
    assert alerts.keys() == {f"Hopper{name}" for _, _, names in CASES for name in names.split()}


def test_the_rules_name_only_real_states_and_reasons():
    for label, real in (("state", STATES), ("reason", DROPS)):
        named = re.findall(f'{label}=~?"(.*?)"', " ".join(rule["expr"] for rule in ALL))
        assert named and set("|".join(named).split("|")) <= set(real)


@pytest.fixture
def controller_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["apply", f"{ROOT}/examples/hydro-plant.yaml", "--state", "state"]) == 0
    assert main(["enrol", "--all", "-o", "nodes", "--state", "state"]) == 0
    with running(monkeypatch) as controller:
        controller.rounds(1, ["scada"])
    registry = CollectorRegistry()
    registry.register(metrics.Collector(state_at("state"), lambda: metrics.Health("hydro-plant", True, True, True)))
    return generate_latest(registry).decode()


@pytest.fixture
def node_page(native):
    node = Site(native).node
    node.ip("link set dev lo up")
    return node.run("busybox wget -qO- http://127.0.0.1:9253/metrics").rstrip("\n") + "\n"


@pytest.mark.parametrize("program", ["controller", "node"])
def test_every_metric_that_a_rule_names_is_exported(request, program):
    page = request.getfixturevalue(f"{program}_page")
    promtool("check", "metrics", given=page)
    named = set(re.findall(r"(?<![\w:])hopper_\w+", " ".join(rule["expr"] for rule in ALL)))
    assert all(name.startswith(("hopper_controller_", "hopper_node_")) for name in named)
    own = {name for name in named if name.startswith(f"hopper_{program}_")}
    assert own and not own - set(re.findall(r"^# TYPE (\w+)", page, re.MULTILINE))
    labels = {one.name: set(one.labels) for family in text_string_to_metric_families(page) for one in family.samples}
    joined = re.findall(rf"group_left \((.*?)\) (hopper_{program}_\w+)", " ".join(rule["expr"] for rule in ALL))
    assert joined and all(set(taken.split(", ")) <= labels[name] for taken, name in joined)
