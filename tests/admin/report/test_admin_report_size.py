"""hopper report of a large plant."""

import json
import random
import tracemalloc
from pathlib import Path

import pytest

from hopper.audit import closure, page
from hopper.audit.closure import NO_TARGET, Closure


def chain(hosts):
    """Each host reaches other hosts onward, so that no two can share a result."""
    text = "version: 1\ndomain: d\nlegacy: [arp]\nhosts:\n"
    text += "".join(f"  h{at}: {{addresses: [10.0.{at // 250}.{at % 250 + 1}]}}\n" for at in range(hosts))
    return (
        text + "flows:\n" + "".join(f"  - {{from: h{at}, to: h{at + 1}, service: ping}}\n" for at in range(hosts - 1))
    )


@pytest.mark.parametrize("seed", range(30))
def test_paths_against_plain_search_in_one_pass_or_many(seed, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr(closure, "_BITS_A_PASS", draw.choice([1, 100, 10**6]))
    size = draw.randrange(1, 40)
    edges = [[draw.randrange(size) for _ in range(draw.randrange(4))] for _ in range(size)]
    counted, targets = [draw.random() < 0.8 for _ in edges], [draw.randrange(NO_TARGET, 12) for _ in edges]
    found = Closure(edges)
    totals, (counts, lowest, alone) = found.count(counted), found.listed(targets, 5)
    for start, component in enumerate(found.component):
        reached = {start}
        for _ in edges:
            reached |= {to for at in reached for to in edges[at]}
        marks = sorted({targets[at] for at in reached} - {NO_TARGET})
        assert totals[component] == sum(counted[at] for at in reached)
        assert (counts[component], list(lowest[component])) == (len(marks), marks[:5])
        assert (start in alone) == (targets[start] not in {NO_TARGET, *(targets[at] for at in reached - {start})})


def test_a_table_that_is_too_long_for_the_page_says_so_and_is_whole_elsewhere(operator, monkeypatch):
    monkeypatch.setattr(page, "MAX_ROWS", 25)
    Path("p.yaml").write_text(chain(30))
    data = json.loads(operator.run("report p.yaml --json -o r.html").out)
    assert "first 25 rows of these tables: reach, flows, devices" in data["warnings"][0]
    text = Path("r.html").read_text()
    assert (text.count("leaves out 5 more rows"), text.count("leaves out 4 more rows")) == (2, 1)
    assert [one["onward"] for one in data["reach"]] == list(range(29, -1, -1))
    assert not operator.run("report p.yaml --csv").err
    assert len(Path("report/devices.csv").read_text().splitlines()) == 31


@pytest.mark.long
def test_memory_grows_with_the_plant_and_not_with_its_square(operator):
    operator.apply(chain(8_000))
    tracemalloc.start()
    try:
        operator.run("report --state state --csv")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # 500 MiB for 100,000 hosts is about 5 kB for each.
    assert peak < 8_000 * 4500
