"""Asking hopperctl doctor, and doing what it says."""

import json

POLICY = """
version: 1
domain: plant
hosts:
  client: {addresses: [10.0.1.10, "fd00:1::10"]}
  server: {addresses: [10.0.2.21, "fd00:2::21"]}
forwarders:
  router: {class: routers}
flows:
  - {from: client, to: server, services: [udp/5683]}
legacy: [arp, nd]
"""


def doctor(node, watch="0s", options=""):
    """{check: its gravest finding}, once the totals and the exit status have been seen to agree with the findings."""
    status, output = node.attempt(f"hopperctl doctor --json --for {watch} {options}")
    report = json.loads(output)
    grades = [finding["status"] for finding in report["findings"]]
    assert (report["problems"], report["warnings"]) == (grades.count("problem"), grades.count("warning"))
    assert status == ("problem" in grades)
    ordered = sorted(report["findings"], key=lambda finding: ["ok", "warning", "problem"].index(finding["status"]))
    return {finding["check"]: finding for finding in ordered}


def problems(node, watch="0s"):
    return {check: finding for check, finding in doctor(node, watch).items() if finding["status"] == "problem"}


def mend(node, check, status="problem"):
    """Runs the fix that the doctor gives, which must cure it. Returns what it had said."""
    finding = doctor(node)[check]
    assert finding["status"] == status, finding
    node.run(finding["fix"])
    assert doctor(node)[check]["status"] == "ok"
    return finding["message"]
