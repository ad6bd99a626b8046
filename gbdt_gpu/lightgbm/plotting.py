"""LightGBM's plots, drawn as ours are. Each returns the Matplotlib axes."""

from typing import Any

import numpy as np

from gbdt_gpu.explain import plots
from gbdt_gpu.explain.canvas import matplotlib_module
from gbdt_gpu.lightgbm.booster import Booster

LABELS = ("title", "xlabel", "ylabel", "xlim", "ylim")


def plot_importance(
    booster: Any,
    ax: Any = None,
    *,
    importance_type: str = "auto",
    max_num_features: int | None = None,
    ignore_zero: bool = True,
    **looks: Any,
) -> Any:
    """Draw the most important columns of a Booster or an estimator."""
    kind = (
        getattr(booster, "importance_type", "split")
        if importance_type == "auto"
        else importance_type
    )
    amounts, names = _booster(booster).feature_importance(kind), _booster(booster).feature_name()
    count = int(np.count_nonzero(amounts)) if ignore_zero else len(amounts)
    plots.importance(
        ax := _axes(ax, looks), names, amounts, kind, min(count, max_num_features or count)
    )
    return _labelled(ax, looks)


def plot_metric(
    booster: Any, metric: str | None = None, dataset_names: Any = None, ax: Any = None, **looks: Any
) -> Any:
    """Draw a metric by round, from an estimator or from what `record_evaluation` has kept."""
    record = getattr(booster, "evals_result_", booster)
    if not isinstance(record, dict) or not record:
        raise ValueError("plot_metric needs recorded scores, or an estimator with an eval_set.")
    record = {name: record[name] for name in dataset_names or record}
    plots.learning_curve(
        ax := _axes(ax, looks), record, metric or plots.metrics_in(record)[0], None
    )
    return _labelled(ax, looks)


def plot_tree(booster: Any, ax: Any = None, tree_index: int = 0, **looks: Any) -> Any:
    """Draw a whole tree. It needs no Graphviz."""
    return _booster(booster).estimator_.plot_tree(tree_index, None, _axes(ax, looks))


def _booster(model: Any) -> Booster:
    return model if isinstance(model, Booster) else model.booster_


def _axes(ax: Any, looks: dict[str, Any]) -> Any:
    size = {name: looks.get(name) for name in ("figsize", "dpi")}
    return matplotlib_module("pyplot").subplots(**size)[1] if ax is None else ax


def _labelled(ax: Any, looks: dict[str, Any]) -> Any:
    """Apply the titles and limits. LightGBM's other options are for its own style of drawing."""
    ax.set(**{name: looks[name] for name in LABELS if name in looks})
    return ax
