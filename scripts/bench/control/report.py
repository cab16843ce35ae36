"""The control plane's targets and tables."""

from collections.abc import Sequence
from typing import Any

from bench.control.channel import ASSOCIATION, LENGTHS
from bench.tables import table, targets_table
from bench.targets import Results, Target

_ROWS = {
    "flows": ("flows", ",.0f"),
    "apply_seconds": ("`hopper apply`, seconds", ".2f"),
    "apply_peak_mib": ("`hopper apply`, peak MiB", ".0f"),
    "cold_start_seconds": ("cold start, seconds", ".2f"),
    "rekey_seconds": ("`hopper rekey --wait`, seconds", ".2f"),
    "refused_seconds": ("`hopper revoke` until the host's receivers refuse it, seconds", ".2f"),
    "revoke_seconds": ("`hopper revoke --wait`, seconds", ".2f"),
    "controller_peak_mib": ("the controller, peak MiB", ".0f"),
    "router_bundle_bytes": ("the router's bundle, bytes", ",.0f"),
    "hopperd_mib": ("the router's idle `hopperd`, MiB", ".1f"),
}
_ANSWERS = {
    "status_seconds": ("`hopper status`, seconds", 2),
    "status_json_seconds": ("`hopper status --json`, seconds", None),
    "why_seconds": ("`hopper why`, seconds", 2),
    "grant_seconds": ("`hopper grant`, seconds", 2),
    "report_seconds": ("`hopper report`, seconds", None),
    "report_peak_mib": ("`hopper report`, peak MiB", 500),
}
_PHASES = {"new": "no node enrolled", "enrolled": "all reporting"}


def _name(run: dict[str, Any]) -> str:
    return f"{run['hosts']:,} hosts on {run['store']}"


def compare(results: Results) -> list[Target]:
    small, large, _ = results["scale"]
    limits = {"apply_seconds": 15, "apply_peak_mib": 500, "rekey_seconds": 25, "refused_seconds": 1, "hopperd_mib": 10}
    growth = {
        "apply_seconds": ("`hopper apply`", 12),
        "rekey_seconds": ("`hopper rekey --wait`", 12),
        "router_bundle_bytes": ("the router's bundle", 1),
    }
    targets = [
        Target(f"{_name(run)}: {_ROWS[key][0]}", run[key], limit)
        for run in results["scale"][1:]
        for key, limit in limits.items()
    ]
    targets += [
        Target(f"{_name(run)}, {words}: {name}", run[phase][key], limit)
        for run in results["answers"]
        for phase, words in _PHASES.items()
        for key, (name, limit) in _ANSWERS.items()
        if limit
    ]
    for key, (name, limit) in growth.items():
        targets.append(
            Target(f"{large['hosts']:,} hosts over {small['hosts']:,}: {name}", large[key] / small[key], limit)
        )
    return targets


def render(results: Results) -> str:
    sizes = results["scale"]
    scale = [[name, *(format(size[key], style) for size in sizes)] for key, (name, style) in _ROWS.items()]
    asked = {f"{_name(run)}, {words}": run[phase] for run in results["answers"] for phase, words in _PHASES.items()}
    answers = [[name, *(f"{one[key]:.2f}" for one in asked.values())] for key, (name, _) in _ANSWERS.items()]
    costs = {(row["what"], row["length"]): row for row in results["channel"]}
    channel: list[Sequence[object]] = []
    for what in dict.fromkeys(what for what, _ in costs):
        messages, association = [costs[what, length] for length in LENGTHS], costs.get((what, ASSOCIATION))
        row = [what, *(f"{one['ns'] / 1000:.2f}" for one in messages), messages[0]["bytes"] - LENGTHS[0]]
        channel.append(row + ([f"{association['ns'] / 1000:,.1f}", association["bytes"]] if association else ["", ""]))
    heads = ["", *(f"{length:,} bytes, µs" for length in LENGTHS), "bytes added", "association, µs", "its bytes"]
    return "\n".join(
        [
            targets_table("The control plane's targets", compare(results)),
            table("A domain that runs", ["", *map(_name, sizes)], scale),
            table("Commands on a larger one", ["", *asked], answers),
            table("The channel: both sides' work for a message, and for an association", heads, channel),
        ]
    )
