"""The control plane's targets and tables."""

from collections.abc import Sequence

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


def compare(results: Results) -> list[Target]:
    small, large = results["scale"]
    limits = {"apply_seconds": 15, "apply_peak_mib": 500, "rekey_seconds": 60, "refused_seconds": 2, "hopperd_mib": 10}
    growth = {
        "apply_seconds": ("`hopper apply`", 12),
        "rekey_seconds": ("`hopper rekey --wait`", 12),
        "router_bundle_bytes": ("the router's bundle", 1),
    }
    targets = [Target(f"{large['hosts']:,} hosts: {_ROWS[key][0]}", large[key], limit) for key, limit in limits.items()]
    for key, (name, limit) in growth.items():
        targets.append(
            Target(f"{large['hosts']:,} hosts over {small['hosts']:,}: {name}", large[key] / small[key], limit)
        )
    return targets


def render(results: Results) -> str:
    sizes = results["scale"]
    scale = [[name, *(format(size[key], style) for size in sizes)] for key, (name, style) in _ROWS.items()]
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
            table("A domain, by number of hosts", ["", *(size["hosts"] for size in sizes)], scale),
            table("The channel: both sides' work for a message, and for an association", heads, channel),
        ]
    )
