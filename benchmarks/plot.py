"""Draws the ratios that run.py or sweep.py saved with --json, as bars. Needs matplotlib.

python benchmarks/plot.py RESULTS.json ... --output FILE.svg
"""

import argparse
import json
import math
import statistics
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

WIN, LOSS = "#2b6cb0", "#dd6b20"


def draw(axes, results, limits):
    """Bars start at 1, so a loss points left. A case with no ratio keeps its line."""
    rows = sorted(results["rows"], key=lambda row: row["ratio"] or 0)
    for y, row in enumerate(rows):
        ratio = row["ratio"] or 1
        axes.barh(y, ratio - 1, left=1, height=0.7, color=WIN if ratio >= 1 else LOSS)
        label = f"{ratio:.2f}" if row["ratio"] else "no result"
        label += " (a peer failed)" * bool(row["ratio"] and row["errors"])
        offset, side = (3, "left") if ratio >= 1 else (-3, "right")
        axes.annotate(
            label, (ratio, y), (offset, 0), textcoords="offset points", ha=side, va="center"
        )
    axes.set_xscale("log", base=2)
    axes.set(xlim=limits, ylim=(-0.7, len(rows) - 0.3))
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"Speed over the best of {', '.join(results['contenders'][1:])}")
    ratios = [row["ratio"] for row in rows if row["ratio"]]
    mean = statistics.geometric_mean(ratios)
    axes.set_title(f"{results['device']}: geometric mean {mean:.2f}x over {len(ratios)} cases")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="each gets a panel")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--without", nargs="+", default=[], metavar="CASE")
    options = parser.parse_args()
    panels = [json.loads(file.read_text()) for file in options.files]
    for file, panel in zip(options.files, panels, strict=True):
        panel["rows"] = [row for row in panel["rows"] if row["name"] not in options.without]
        if not any(row["ratio"] for row in panel["rows"]):
            parser.error(f"{file} has no times of peers")
    powers = [math.log2(row["ratio"] or 1) for panel in panels for row in panel["rows"]]
    low, high = min(*powers, -0.5), max(*powers, 1)
    margin = 0.12 * (high - low)  # for the labels
    limits = 2 ** (low - margin), 2 ** (high + margin)
    # Text stays text and ids are fixed, so the file is small and its diffs are too.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    heights = [0.9 + 0.2 * len(panel["rows"]) for panel in panels]
    figure = Figure(figsize=(8, sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, panel in zip(grid[:, 0], panels, strict=True):
        draw(axes, panel, limits)
    figure.savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
