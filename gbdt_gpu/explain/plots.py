"""Charts, each drawn on the Matplotlib axes that it is given."""

from typing import Any

import numpy as np
from sklearn import metrics

from gbdt_gpu.explain.canvas import BLUE, GREY, RED, literal, matplotlib_module
from gbdt_gpu.explain.cells import MISSING
from gbdt_gpu.explain.outcomes import Outcomes, Series
from gbdt_gpu.explain.sample import Sample, largest
from gbdt_gpu.explain.trees import in_words, number_in_words
from gbdt_gpu.model.result import History

MOST_CATEGORIES = 10
MOST_SERIES = 10  # Matplotlib has this many colours
CHANCE = {"color": GREY, "linestyle": "--", "linewidth": 1, "zorder": 0}  # a line to compare with
DOTS = {"s": 9, "linewidths": 0, "rasterized": True}


def metrics_in(history: History) -> list[str]:
    return list(next(iter(history.values()), ()))


def learning_curve(ax: Any, history: History, metric: str, chosen: int | None) -> None:
    """Draw a metric by round for each validation set, and mark the round that was `chosen`."""
    for name, scores in history.items():
        ax.plot(np.arange(len(scores[metric])) + 1, scores[metric], label=literal(name))
    if chosen is not None:
        ax.axvline(chosen, color=GREY, linestyle="--", label=f"{chosen:,} rounds chosen")
    ax.set(xlabel="round", ylabel=literal(metric))
    ax.locator_params(axis="x", integer=True)
    ax.legend(frameon=False)


def importance(ax: Any, names: list[str], amounts: np.ndarray, label: str, top: int) -> None:
    """Draw a bar for each of the `top` largest amounts."""
    shown = largest(amounts, top)[::-1]
    ax.barh(range(len(shown)), amounts[shown], color=BLUE)
    ax.set_yticks(range(len(shown)), [literal(names[column]) for column in shown])
    ax.set(xlabel=label, xlim=(0, None))


def shap_summary(ax: Any, sample: Sample, output: int, top: int) -> None:
    """Draw a line of dots for each column, coloured by the rank of the row's value."""
    shown, rng = largest(sample.effects[:, output], top)[::-1], np.random.default_rng(0)
    colours = matplotlib_module("colors").LinearSegmentedColormap.from_list("", [BLUE, RED])
    shading = {"cmap": colours.with_extremes(bad=GREY), "vmin": 0, "vmax": 1, "plotnonfinite": True}
    for line, column in enumerate(shown):
        effects, values = sample.shap[:, column, output], sample.values(column)
        ordered = np.sort(values[~np.isnan(values)])
        ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
        shades = ranks / max(2 * len(ordered), 1)
        shades[np.isnan(values) | bool(sample.columns[column].categories)] = np.nan
        heights = line + 0.4 * _crowding(effects) * rng.uniform(-1, 1, len(effects))
        dots = ax.scatter(effects, heights, c=shades, **shading, **DOTS)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(shown)), [literal(str(sample.columns[c].name)) for c in shown])
    ax.set(xlabel="SHAP value")
    key = ax.figure.colorbar(dots, ax=ax, aspect=40, label="value (grey: missing, or a category)")
    key.set_ticks([0, 1], labels=["low", "high"])
    key.outline.set_visible(False)


def _crowding(effects: np.ndarray) -> np.ndarray:
    """Rate each dot from 0 to 1, by how many others are near it."""
    places = ((effects - effects.min()) / (np.ptp(effects) or 1) * 40).astype(np.intp)
    counts = np.bincount(places)
    return np.sqrt(counts / counts.max())[places]


def dependence(ax: Any, sample: Sample, column: int, output: int, label: str) -> None:
    """Draw each row's SHAP value for a column against its value in that column."""
    own, values = sample.columns[column], sample.values(column)
    effects, missing = sample.shap[:, column, output], sample.is_missing(column)
    if own.categories:
        codes, counts = np.unique(values[~np.isnan(values)].astype(np.intp), return_counts=True)
        common = codes[largest(counts, MOST_CATEGORIES)]
        groups = [(in_words(own.categories[code]), values == code) for code in common]
        groups.sort(key=lambda group: effects[group[1]].mean())
        groups += [("(others)", ~missing & ~np.isin(values, common)), (MISSING, missing)]
        groups, rng = [group for group in groups if group[1].any()], np.random.default_rng(0)
        for place, (_, rows) in enumerate(groups):
            across = place + rng.uniform(-0.3, 0.3, rows.sum())
            ax.scatter(across, effects[rows], color=BLUE, alpha=0.5, **DOTS)
        ax.set_xticks(range(len(groups)), [literal(name, 20) for name, _ in groups])
    else:
        if own.kind == "datetime":
            values = (1000 * values).astype("datetime64[ms]")
        ax.scatter(values, effects, color=BLUE, alpha=0.5, **DOTS)
        if missing.any():
            ax.axhline(effects[missing].mean(), color=RED, linestyle="--", label="missing (mean)")
            ax.legend(frameon=False)
        if own.kind in ("duration", "time"):
            ax.xaxis.set_major_formatter(lambda seconds, _: number_in_words(seconds, own))
    if own.kind != "number":
        ax.tick_params("x", labelrotation=40)
        for text in ax.get_xticklabels():
            text.set(horizontalalignment="right", rotation_mode="anchor")
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set(xlabel=literal(str(own.name)), ylabel=literal(label))


def _largest_series(outcomes: Outcomes) -> list[Series]:
    sizes = np.array([outcomes.weights @ series.actual for series in outcomes.series])
    return [outcomes.series[at] for at in sorted(largest(sizes, MOST_SERIES))]


def separable_series(outcomes: Outcomes) -> list[Series]:
    """The largest of the classes that some rows have, and some have not."""
    shown = _largest_series(outcomes) if outcomes.kind == "classes" else []
    return [series for series in shown if series.actual.min() < series.actual.max()]


def roc(ax: Any, outcomes: Outcomes) -> None:
    """Draw each class's true against its false positive rate."""
    for name, actual, expected, *_ in separable_series(outcomes):
        false, true, _ = metrics.roc_curve(actual, expected, sample_weight=outcomes.weights)
        ax.plot(false, true, label=f"{literal(name)}, AUC {metrics.auc(false, true):.3f}")
    ax.plot([0, 1], [0, 1], **CHANCE)
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    ax.legend(frameon=False, fontsize="small", loc="lower right")


def precision_recall(ax: Any, outcomes: Outcomes) -> None:
    """Draw each class's precision against its recall."""
    for name, actual, expected, *_ in separable_series(outcomes):
        weights = outcomes.weights
        precision, recall, _ = metrics.precision_recall_curve(
            actual, expected, sample_weight=weights
        )
        label = f"{literal(name)}, average precision {-np.diff(recall) @ precision[:-1]:.3f}"
        (line,) = ax.plot(recall, precision, drawstyle="steps-post", label=label)
        ax.axhline(np.average(actual, weights=weights), **CHANCE | {"color": line.get_color()})
    ax.set(xlabel="recall", ylabel="precision", ylim=(0, 1.03))
    ax.legend(frameon=False, fontsize="small", loc="lower left")


def lift(ax: Any, outcomes: Outcomes) -> None:
    """Draw how many times as common each class is among the rows that score highest for it."""
    depths = np.linspace(0.01, 1, 100)
    for name, actual, expected, *_ in separable_series(outcomes):
        false, true, _ = metrics.roc_curve(actual, expected, sample_weight=outcomes.weights)
        share = np.average(actual, weights=outcomes.weights)
        found = np.interp(depths, share * true + (1 - share) * false, true)
        ax.plot(100 * depths, found / depths, label=literal(name))
    ax.axhline(1, **CHANCE)
    ax.set(xlabel="% of rows, from the highest score", ylabel="lift", ylim=(0, None))
    ax.legend(frameon=False, fontsize="small", loc="upper right")


def survival(ax: Any, outcomes: Outcomes) -> None:
    """Draw the share of each cohort that survived, and dashed, the share that was expected to."""
    for name, times, expected, actual in outcomes.cohorts:
        (line,) = ax.plot(times, actual, label=name)
        ax.plot(times, expected, linestyle="--", linewidth=1, color=line.get_color())
    ax.set(xlabel="time", ylabel="share with no event", ylim=(0, 1.03))
    ax.legend(frameon=False, fontsize="small")


def actual_against_expected(ax: Any, outcomes: Outcomes) -> None:
    """Draw the actual against the expected value, for groups of rows with like predictions."""
    shown = _largest_series(outcomes)
    points = [series.grouped(outcomes.weights) for series in shown]
    for series, own in zip(shown, points, strict=True):
        ax.plot(*own.T, marker="o", markersize=4, label=literal(series.name))
    if outcomes.kind != "ranks":
        ends = [np.concatenate(points).min(), np.concatenate(points).max()]
        ax.plot(ends, ends, **CHANCE)
    if len(shown) > 1 or outcomes.kind == "classes":
        ax.legend(frameon=False, fontsize="small")
    expected, actual = {
        "classes": ("predicted probability", "observed share"),
        "amounts": ("expected", "actual"),
        "rates": ("expected rate", "actual rate"),
        "ranks": ("score", "mean relevance"),
    }[outcomes.kind]
    ax.set(xlabel=expected, ylabel=actual)
