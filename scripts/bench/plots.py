"""The counterparts of the HOPPER paper's figures 8 (throughput), 9 (flows) and 10 (latency)."""

from pathlib import Path

from matplotlib.figure import Figure

from bench.forwarding import PERCENTILES
from bench.tables import ALL, OURS
from bench.targets import Results, gigabits, label, time_of
from bench.verifier import FLOWS, MACS, Case
from bench.workloads import AES, SIZES

COLOURS = dict(
    zip(ALL, ("tab:purple", "tab:blue", "tab:orange", "tab:green", "tab:red", "black", "tab:gray"), strict=True)
)


def _style(results: Results, kind: tuple[str, str]) -> str:
    return ":" if kind not in OURS else "--o" if "estimate" in label(results, *kind) else "-o"


def _throughput(results: Results) -> Figure:
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    panels = figure.subplots(1, len(MACS), sharey=True, squeeze=False)[0]
    for axes, macs in zip(panels, MACS, strict=True):
        for kind in ALL:
            rates = [gigabits(results, Case(*kind, macs, size)) for size in SIZES]
            axes.plot(SIZES, rates, _style(results, kind), color=COLOURS[kind], ms=3, label=label(results, *kind))
        axes.set(title=f"MACs checked: {macs}", xlabel="frame size, bytes", yscale="log")
        axes.set_yticks([0.3, 1, 3, 10, 30, 100], ["0.3", "1", "3", "10", "30", "100"])
        axes.grid(alpha=0.4)
    panels[0].set_ylabel("Gbit/s on one core, without I/O")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _flows(results: Results) -> Figure:
    figure, counts = Figure(figsize=(7, 4), layout="constrained"), (1, *FLOWS)
    axes = figure.add_subplot()
    for kind in OURS:
        if "estimate" not in label(results, *kind):
            rates = [1000 / time_of(results, Case(*kind, flows=count)) for count in counts]
            axes.plot(counts, rates, "-o", color=COLOURS[kind], label=label(results, *kind))
    axes.axhline(1000 / time_of(results, Case("paper", AES)), color="black", ls=":", label="paper")
    axes.set(title="The smallest frames, two MACs checked", xlabel="flows", xscale="log", ylim=(0, None))
    axes.set_ylabel("million packets a second on one core")
    axes.legend(loc="upper right")
    return figure


def _latency(results: Results) -> Figure:
    figure = Figure(figsize=(11, 4), layout="constrained")
    panels = figure.subplots(1, len(PERCENTILES), sharey=True, squeeze=False)[0]
    for axes, percentile in zip(panels, PERCENTILES, strict=True):
        for kind in [("empty", AES), *OURS]:
            if rows := [row for row in results["forwarding"] if (row["what"], row["suite"]) == kind]:
                sizes, times = [row["size"] for row in rows], [row["latency_ns"][percentile] / 1000 for row in rows]
                axes.plot(sizes, times, "-o", color=COLOURS.get(kind, "black"), label=label(results, *kind))
        axes.set(title=percentile, xlabel="frame size, bytes")
        axes.grid(alpha=0.4)
    panels[0].set(ylabel="µs from socket to socket, two MACs checked", ylim=(0, None))
    panels[0].legend()
    return figure


def save(results: Results, folder: Path) -> None:
    for name, draw in (("throughput", _throughput), ("flows", _flows), ("latency", _latency)):
        draw(results).savefig(folder / f"{name}.png", dpi=90, metadata={"Software": None})
