"""Additions to a policy that somebody has written, as a diff."""

import subprocess
from pathlib import Path

import pytest

from hopper import policy

HOSTS = "scada: {addresses: [10.0.1.10]}", "plc: {addresses: [10.0.2.21]}"
FLOW = "{from: scada, to: plc, services: [ping]}"
HEAD = "version: 1\ndomain: d\n"
BLOCK = f"""\
# Our plant
{HEAD}
services:
    polling: tcp/502   # Modbus
hosts:
    {HOSTS[0]}
    plc:
        addresses:
            - 10.0.2.21  # cabinet 2

# Who talks
flows:
-   from: scada
    to: plc
    services: [ping]
    reason: |
        Two lines
        of text

legacy: [arp]  # no more
"""
LAYOUTS = {
    "block": BLOCK,
    "windows": "\ufeff" + BLOCK.replace("\n", "\r\n"),
    "brackets": f"{HEAD}hosts: {{{', '.join(HOSTS)},}}  # all\nflows: [{FLOW}]",
    "empty": f"---\n{HEAD}Services:\nhosts:\n  {HOSTS[0]}\n  {HOSTS[1]}\nflows: []  # none yet\n...\n",
    "one for a list": f"{HEAD}hosts: {{{', '.join(HOSTS)}}}\nflow: {FLOW}\nlegacy: arp\n",
    "aliases": f"x-a: &a {{{', '.join(HOSTS)}}}\nx-f: &f {FLOW}\n{HEAD}hosts: *a\nflows:\n  - *f\n",
    "json": f'{{"version": 1, "domain": "d",\n "hosts": {{{", ".join(HOSTS)}}},\n "flows": []\n}}\n',
}
MATRIX = "from,to,service\nSCADA,plc,tcp/502\nscada,10.0.2.30,s7\nplc,239.1.1.1,udp/2222\n"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_patch_applies_the_diff_and_nothing_of_the_file_is_lost(operator, layout):
    old = LAYOUTS[layout].encode()
    Path("p.yaml").write_bytes(old)
    Path("m.csv").write_text(MATRIX)
    before = policy.load("p.yaml")
    diff = operator.run("import m.csv --policy p.yaml -o new.yaml").out
    assert Path("p.yaml").read_bytes() == old
    subprocess.run(["patch", "--binary", "-p0"], input=diff.encode(), check=True)
    new, after = Path("p.yaml").read_bytes(), policy.load("p.yaml")
    assert new == Path("new.yaml").read_bytes()
    assert len(after.rules) == len(before.rules) + 3 and "igmp" in after.settings.legacy
    rest = iter(new)
    assert all(byte in rest for byte in old.replace(b" []", b""))
    assert (b"[polling]" in new) == (b"polling:" in old) and (b"\r" not in old or new.count(b"\r") == new.count(b"\n"))
    again = operator.run("import m.csv --policy p.yaml")
    assert (again.out, again.err) == ("", "nothing to add to p.yaml\n")


def test_a_policy_whose_lines_end_in_carriage_returns(operator):
    Path("p.yaml").write_bytes(BLOCK.replace("\n", "\r").encode())
    Path("m.csv").write_text(MATRIX)
    operator.run("import m.csv --policy p.yaml -o new.yaml")
    assert len(policy.load("new.yaml").rules) == 4 and b"\n" not in Path("new.yaml").read_bytes()


def test_a_flow_that_the_policys_tests_forbid_is_left_out(operator):
    Path("p.yaml").write_text(BLOCK + "tests: [{from: scada, to: plc, service: polling, expect: deny}]\n")
    Path("m.csv").write_text(MATRIX)
    said = operator.run("import m.csv --policy p.yaml -o p.yaml --force")
    assert "left out: m.csv:2: scada -> plc tcp/502: the policy would be invalid" in said.err
    assert len(policy.load("p.yaml").rules) == 3
