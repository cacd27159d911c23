"""Draw the README's chart and print its table, from the files of `run.py --json` for each machine.

python benches/chart.py RESULTS.json... -o docs/images/speed.svg
"""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

COLOURS = ["#1f6fb2", "#e08a1e", "#3b9457"]


def draw(reports: list[Any]) -> Figure:
    jobs = (job for report in reports for job in report["jobs"].items())
    titles = {name: job["title"] for name, job in jobs if job["title"]}
    figure = Figure(figsize=(8, 1.1 + 0.24 * len(titles) * len(reports)), layout="constrained")
    axes, height, ratios = figure.subplots(), 0.8 / len(reports), [1.0]
    for number, report in enumerate(reports):
        found = report["jobs"]
        rows = {row: found[name] for row, name in enumerate(titles) if name in found}
        ratios += [job["ratio"] for job in rows.values()]
        # The bars start at 1, where the peer is as fast, because a logarithmic axis has no zero.
        bars = axes.barh(
            [row - 0.4 + height * (number + 0.5) for row in rows],
            [job["ratio"] - 1 for job in rows.values()],
            0.9 * height,
            left=1,
            color=COLOURS[number % len(COLOURS)],
            label=report["conditions"]["machine"],
        )
        labels = [f"{rounded(job['ratio'])}× {job['fastest_peer']}" for job in rows.values()]
        axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.set_xscale("log")
    ticks = [1, 2, 5, 10, 20, 50, 100, 200, 500]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.set_xlim(1 if min(ratios) == 1 else min(ratios) / 3, 2.5 * max(ratios))
    axes.set_xlabel("Speed against the fastest peer")
    axes.set_yticks(range(len(titles)), list(titles.values()))
    axes.invert_yaxis()
    axes.minorticks_off()
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", frameon=False, fontsize=8)
    return figure


def rounded(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 10 else 1}f}"


def table(report: Any) -> str:
    """The jobs of the chart, in Markdown."""
    lines = ["| Job | splashdown | Fastest peer | Ratio | Peak memory | The leanest peer's |"]
    lines.append("|---" * 6 + "|")
    for job in filter(lambda job: job["title"], report["jobs"].values()):
        ours, *peers = job["timings"]
        fastest = min(peers, key=lambda timing: timing["seconds"])
        leanest = min(timing["peak_mib"] for timing in peers)
        cells = [job["title"], duration(ours["seconds"])]
        cells += [f"{fastest['who']}, {duration(fastest['seconds'])}", rounded(job["ratio"])]
        cells += [f"{ours['peak_mib']:,} MiB", f"{leanest:,} MiB"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def duration(seconds: float) -> str:
    return f"{1000 * seconds:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("-o", "--output", type=Path, required=True, help="an .svg or a .png")
    args = parser.parse_args()
    reports = [json.loads(file.read_text()) for file in args.results]
    figure = draw(reports)
    if any(report["conditions"]["tiny"] for report in reports):
        figure.suptitle("From --tiny: these figures mean nothing")
    # With these, the same results always give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "splashdown"}):
        figure.savefig(args.output, dpi=150, metadata={"Date": None})
    print("\n\n".join(map(table, reports)))


if __name__ == "__main__":
    main()
