"""A plant that runs without HOPPER goes from a capture, through `hopper learn`, to `enforce`."""

import os

import pytest

from hopper import policy
from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from plant.whole import drafting
from plant.whole.jobs import common, daemons, industrial, short
from plant.whole.network import AT, Plant
from plant.whole.scan import Scan, summary
from support.outskirts import talks

NODES = ("admin", "scada-a", "scada-b", "historian", "services", "r1", "r2", "cell", "edge")
JOBS = [
    *(common.failover, daemons.dnsmasq, daemons.chrony, daemons.snmp, daemons.ssh),
    *(industrial.opc_ua, industrial.s7, industrial.ethernet_ip, industrial.bacnet),
    *(common.container, common.ping, daemons.traceroute, common.ospf),
]


class Brownfield:
    """The running plant, and the policy that was learned from some `rounds` of its jobs."""

    def __init__(self, machine, folder, jobs, rounds):
        self.plant = plant = Plant(machine)
        self._work = [job(plant) for job in jobs]
        plant.wait_for_routes()
        with drafting.capturing(plant, folder):
            for _ in range(rounds):
                self.run_jobs()
            # Somebody looks into a PLC once. That is no job, and the review takes it out.
            assert talks(plant["office"], AT["office"], plant["plc-2"], AT["plc-2"], 161)
        draft = drafting.learn(plant["admin"], folder).read_text()
        # This is the only edit, but for the stage.
        self._text = drafting.without_marked(draft, "{from: office, to: plc-2, services: [snmp]")
        (folder / "reviewed.yaml").write_text(self._text)
        self._policy = policy.load(folder / "reviewed.yaml")
        assert drafting.flows_of(self._policy) == {flow for job in jobs for flow in job.flows}

    def policy_at(self, stage):
        return self._text.replace("stage: observe", f"stage: {stage}")

    def run_jobs(self):
        for work in self._work:
            work()

    def check_scan(self, is_enforced):
        """Without HOPPER every probe must arrive, which shows that nothing else stops one."""
        scan = Scan(self.plant)
        expected = {probe for probe in scan.probes if not is_enforced or probe.is_granted(self._policy)}
        arrived = scan.arrivals(expected)
        print(f"{len(arrived)} of {len(scan.probes)} probes arrived")
        assert (summary(arrived - expected), summary(expected - arrived)) == ([], [])


def test_the_short_form_with_bundles_by_hand(native, tmp_path):
    site = Brownfield(native, tmp_path, short.JOBS, rounds=1)
    domain = Domain(tmp_path, site.policy_at("enforce"))
    loads = {}
    for name in NODES:
        site.plant[name].write("/var/lib/bundle", domain.bundle(name))
        loads[name] = site.plant[name].start("hopperctl load /var/lib/bundle")
    for name, pid in loads.items():
        status, output = site.plant[name].finish(pid)
        assert status == 0, output
    # On a forwarder, hopperd attaches the verifier.
    for name in ("r1", "r2"):
        site.plant[name].start("hopperd", "loaded")
    site.run_jobs()
    site.check_scan(is_enforced=True)


@pytest.mark.skipif(not os.environ.get("HOPPER_PLANT"), reason="needs the programs of `make test-plant`")
def test_real_programs_through_every_stage(native, tmp_path):
    site = Brownfield(native, tmp_path, JOBS, rounds=2)
    site.check_scan(is_enforced=False)
    domain = Domain(tmp_path, site.policy_at("observe"))
    fleet = Fleet(domain, site.plant["admin"], {name: site.plant[name] for name in NODES})
    fleet.start(CONTROLLER)
    for name in NODES:
        fleet.enrol(name)
    assert wait_until(fleet.are_current), fleet.status()
    site.run_jobs()
    for stage in ("accept", "tag", "enforce"):
        domain.apply(site.policy_at(stage), "--wait", "2m")
        assert {site.plant[name].show()["host"]["stage"] for name in NODES if name != "r2"} == {stage}
        site.run_jobs()
    site.check_scan(is_enforced=True)
    # The scan has harmed nothing, and the other half of the pair has its turn.
    site.run_jobs()
    assert fleet.are_current(), fleet.status()
