"""A run's results as Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bench.hosts import PAYLOADS
from bench.targets import WIRE_OVERHEAD, Results, Target, compare, label, time_of
from bench.verifier import COLD_POOL, FLOWS, FORGED_POOL, MACS, Case
from bench.workloads import AES, SIZES, SPECK, SUITES

OURS = [*(("portable", suite) for suite in SUITES), ("tuned", AES), ("tuned", SPECK)]
ALL = [*OURS, ("paper", AES), ("floor", AES)]


def table(title: str, heads: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        return (
            "| " + " | ".join(f"{cell:,.0f}" if isinstance(cell, int | float) else str(cell) for cell in cells) + " |"
        )

    return "\n".join([f"### {title}", "", line(heads), "|---" + "|--:" * (len(heads) - 1) + "|", *map(line, rows), ""])


def _verifier(results: Results) -> Iterator[str]:
    rows: list[Sequence[object]] = [
        [label(results, *kind), macs, *(time_of(results, Case(*kind, macs, size)) for size in SIZES)]
        for kind in ALL
        for macs in MACS
    ]
    rows.append(["allowed at 1 Gbit/s", "", *((size + WIRE_OVERHEAD) * 8 for size in SIZES)])
    yield table("Nanoseconds for a packet, by frame size", ["", "MACs", *SIZES], rows)

    counts = (1, *FLOWS)
    measured = [kind for kind in OURS if kind[0] == "portable" or not results["tuned_is_estimate"]]
    rows = [[label(results, *kind), *(time_of(results, Case(*kind, flows=n)) for n in counts)] for kind in measured]
    yield table("Nanoseconds for 78 bytes, by number of flows", ["", *counts], rows)

    cases = {
        "cold, 78": Case("", traffic="cold", flows=COLD_POOL),
        "forged, 78": (forged := Case("", traffic="forged", flows=FORGED_POOL)),
        "forged, 1,514": replace(forged, size=1514),
        "forged, 78, ten MACs": replace(forged, macs=10),
        "forged, 98, IPv6": replace(forged, size=98, ipv6=True),
        "honest, 98, IPv6": Case("", size=98, ipv6=True),
    }
    rows = [
        [
            label(results, what, suite),
            *(time_of(results, replace(case, what=what, suite=suite)) for case in cases.values()),
        ]
        for what, suite in OURS
    ]
    yield table("Nanoseconds with a cold cache, and for forged packets", ["", *cases], rows)


def targets_table(title: str, targets: Iterable[Target]) -> str:
    rows = [
        [target.name, f"{target.value:.2f}", f"{'≥' if target.at_least else '≤'} {target.limit}"]
        + ["yes" if target.met else "**no**"]
        for target in targets
    ]
    return table(title, ["", "result", "target", "met"], rows)


def _kind(row: Results) -> str:
    return f"{row['suite']}{', encrypted' * row['encrypted']}"


def render(results: Results) -> str:
    tables = [targets_table("Targets", compare(results))]
    tables += _verifier(results)
    rows: list[Sequence[object]] = [[row["suite"], row["off"], row["limit"]] for row in results["replays"]["cost"]]
    tables.append(table("Nanoseconds for a first copy, by the replay setting", ["", "off", "limit"], rows))

    rows = [
        [label(results, row["what"], row["suite"]), row["size"], row["packets_per_second"]]
        + list(row["latency_ns" if row["what"] == "empty" else "added_latency_ns"].values())
        for row in results["forwarding"]
        if row["size"] in (78, 1514)
    ]
    heads = ["", "bytes", "packets a second", "median", "99th", "99.9th"]
    tables.append(
        table(
            "Forwarding over veth: rate, and latency in nanoseconds (ours on top of the empty program's)", heads, rows
        )
    )

    parts = ["size", "verifier", "tagging", "checking"]
    rows = [[f"{row['what']} {_kind(row)}", *(row[part] for part in parts)] for row in results["delegate"]]
    tables.append(table("Nanoseconds in a delegate, with ten MACs", ["", "bytes", *parts[1:]], rows))
    rows = [[row["mode"], row["nanoseconds"]] for row in results["isolation"]]
    tables.append(table("From one device to its neighbour, on an isolating delegate", ["mode", "nanoseconds"], rows))
    rows = [[_kind(row) or "plain bridges", row["megabits_per_second"]] for row in results["streams"]]
    tables.append(table("iperf3 through two delegates", ["", "Mbit/s"], rows))

    counts: dict[str, list[object]] = {}
    for row in results["hosts"]:
        counts.setdefault(row["what"], [row["what"]]).append(row["instructions"])
    if counts:
        tables.append(table("Instructions for one UDP send and receive, by payload", ["", *PAYLOADS], counts.values()))
    return "\n".join(tables)
