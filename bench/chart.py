"""Draw the README's speed chart from the file that `fit.py --results` writes.

A bar is LightGBM's whole-fit time over the library's, as a geometric mean over a table's regimes.
The last bar takes, in each regime, whichever other peer was fastest.
"""

import argparse
import json
import re
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from gbdt_gpu.model.atomic import atomic_write

OTHER = "Fastest other peer"
BASELINE = "lightgbm"
NAMED = {"gbdt_gpu": "gbdt_gpu", BASELINE: "LightGBM", "xgboost": "XGBoost"}
COLOURS = {"gbdt_gpu": "#e8590c", "LightGBM": "#3b8bd4", "XGBoost": "#1f9e89", OTHER: "#9aa0a6"}
INK = "#767d86"  # a contrast of over 4 to 1 with both a white page and a black one


def speeds(cases: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """By table and then by bar. A library has a bar only if it ran in each of the regimes."""
    tables: dict[str, list[dict[str, float]]] = {}
    for case in cases:
        seconds = case["seconds"]
        if BASELINE not in seconds:
            raise SystemExit(f"{BASELINE} is the baseline, but did not run on {case['labels']}.")
        bars = {NAMED[name]: seconds[name] for name in NAMED if name in seconds}
        if others := [taken for name, taken in seconds.items() if name not in NAMED]:
            bars[OTHER] = min(others)
        ratios = {bar: seconds[BASELINE] / taken for bar, taken in bars.items()}
        tables.setdefault(case["labels"][0], []).append(ratios)
    return {
        table: {
            bar: geometric_mean(regime[bar] for regime in regimes)
            for bar in COLOURS
            if all(bar in regime for regime in regimes)
        }
        for table, regimes in tables.items()
    }


def draw(title: str, tables: dict[str, dict[str, float]]) -> Figure:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    axes, places, width = figure.subplots(), np.arange(len(tables)), 0.84 / len(COLOURS)
    for number, (bar, colour) in enumerate(COLOURS.items()):
        heights = np.array([bars.get(bar, np.nan) for bars in tables.values()])
        if (ran := ~np.isnan(heights)).any():
            shift = (number - (len(COLOURS) - 1) / 2) * width
            drawn = axes.bar(places[ran] + shift, heights[ran], width, color=colour, label=bar)
            axes.bar_label(drawn, fmt="%.1f", padding=2)
    axes.set_xticks(places, [re.sub(r" \(|, ", "\n", table).rstrip(")") for table in tables])
    axes.margins(y=0.1)
    axes.set(title=title, ylabel="Whole-fit speed (LightGBM = 1)", yticks=[])
    axes.tick_params(length=0)
    axes.spines[["left", "right", "top"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(COLOURS), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path, help="an .svg or .png file")
    args = parser.parse_args()
    results = json.loads(args.results.read_text())
    inked = "text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color"
    with mpl.rc_context(dict.fromkeys(inked, INK)), atomic_write(args.chart) as temporary:
        figure = draw(results["title"], speeds(results["cases"]))
        figure.savefig(temporary, dpi=150, transparent=True)


if __name__ == "__main__":
    main()
