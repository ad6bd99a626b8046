"""The methods that explain a model."""

from typing import Any

import narwhals
import numpy as np

from gbdt_gpu.estimators.fitted import Fitted
from gbdt_gpu.explain import plots, trees
from gbdt_gpu.explain.canvas import axes_or_new
from gbdt_gpu.explain.explanation import explanation_of
from gbdt_gpu.explain.outcomes import output_names
from gbdt_gpu.explain.reasons import reasons_of
from gbdt_gpu.explain.report import Report, make_report
from gbdt_gpu.explain.sample import Sample
from gbdt_gpu.explain.shap import Attribution
from gbdt_gpu.explain.tree_plot import draw_tree
from gbdt_gpu.model.parameters import NONE, check, exactly, integer

IMPORTANCES = {"gain": "total gain", "split": "number of splits"}


class Explaining(Fitted):
    """The estimators' SHAP values, importances, plots and report."""

    def shap_values(self, X: Any, offset: Any = None) -> Any:
        """What each column adds to each row's raw score, by exact TreeSHAP.

        The result is [row, column], or [row, column, output] for several outputs. It has one more
        column at the end, the bias, which includes any offset. A row's values add up to its score.
        """
        return Attribution(self._fitted.model, X, self.device, self.n_jobs).values(offset)

    def shap_interaction_values(self, X: Any, offset: Any = None) -> Any:
        """A symmetric matrix for each row, whose lines add up to its `shap_values`.

        The result is [row, column, column], or [row, column, column, output]. An interaction is
        halved between its two cells, main effects are on the diagonal, and the bias comes last.
        """
        attribution = Attribution(self._fitted.model, X, self.device, self.n_jobs)
        return attribution.values(offset, interactions=True)

    def explain(self, X: Any, offset: Any = None) -> Any:
        """The `shap_values` as a `shap.Explanation`, for the plots of the `shap` package."""
        fit = self._fitted
        outputs = output_names(self, fit)
        return explanation_of(fit.model, X, offset, outputs, self.device, self.n_jobs)

    def reasons(
        self,
        X: Any,
        top: int = 3,
        direction: str = "both",
        output: int | None = None,
        offset: Any = None,
        backend: Any = "pandas",
    ) -> Any:
        """The columns that move each row's raw score most, by their SHAP values.

        The result has a row for each of `X`. `reason_1` names the strongest column, `value_1` is
        its cell as text, `shap_1` is what it adds, and so on. Where fewer columns have an effect,
        the name and the cell are null.

        Parameters
        ----------
        top : int, default=3
            How many reasons each row gets.
        direction : "both", "up" or "down", default="both"
            "up" lists only the columns that raise the score, and "down" those that lower it.
        output : int, optional
            Which of several scores to explain. By default it is that of the second of two classes,
            or of the row's predicted class among more, or else the first.
        backend : "pandas", "polars" or "pyarrow", default="pandas"
            The kind of frame.
        """
        choices = top, direction, output
        table = reasons_of(self._fitted, X, offset, *choices, self.device, self.n_jobs)
        kinds: dict[str, Any] = {
            name: narwhals.String() if own.dtype == object else narwhals.Float64()
            for name, own in table.items()
        }
        lists = {name: own.tolist() for name, own in table.items()}
        return narwhals.from_dict(lists, kinds, backend=backend).to_native()

    def importance(self, kind: str = "gain") -> np.ndarray:
        """For each column, the total "gain" of its splits, or with "split" their number."""
        check("kind", kind, [*map(exactly, IMPORTANCES)])
        model = self._fitted.model
        gains = model.forest.splits["gain"]
        return model.by_column(gains if kind == "gain" else np.ones(len(gains)))

    def trees_to_dataframe(self, backend: Any = "pandas") -> Any:
        """A row for each node of each tree, in a frame of "pandas", "polars" or "pyarrow"."""
        return narwhals.from_dict(trees.node_table(self._fitted.model), backend=backend).to_native()

    def plot_learning_curve(self, metric: str | None = None, ax: Any = None) -> Any:
        """Draw a metric of `history_`, by default the first, and return the Matplotlib axes."""
        curves, chosen = self._fitted.learning_curves
        if not (recorded := plots.metrics_in(curves)):
            raise ValueError("There is no learning curve. Fit with an eval_set or early stopping.")
        check("metric", metric, [NONE, *map(exactly, recorded)])
        plots.learning_curve(ax := axes_or_new(ax), curves, metric or recorded[0], chosen)
        return ax

    def plot_importance(self, kind: str = "gain", top: int = 20, ax: Any = None) -> Any:
        """Draw the `importance` of the `top` columns, and return the Matplotlib axes."""
        check("top", top, [integer(1)])
        amounts, names = self.importance(kind), trees.column_names(self._fitted.model.schema)
        ax = axes_or_new(ax)
        plots.importance(ax, names, amounts, IMPORTANCES[kind], top)
        return ax

    def plot_shap(self, X: Any, output: int = 0, top: int = 15, ax: Any = None) -> Any:
        """Draw one output's SHAP values for up to 2,000 rows, and return the Matplotlib axes."""
        model = self._fitted.model
        check("output", output, [integer(0, model.n_outputs - 1)])
        check("top", top, [integer(1)])
        sample, ax = Sample(model, X, self.n_jobs), axes_or_new(ax)
        plots.shap_summary(ax, sample, output, top)
        return ax

    def plot_tree(self, tree: int = 0, max_depth: int | None = 4, ax: Any = None) -> Any:
        """Draw a tree down to `max_depth`, and return the Matplotlib axes.

        Trees are numbered as in `trees_to_dataframe`: by round, and within a round by output.
        A round with vector leaves is one tree.
        """
        model = self._fitted.model
        check("tree", tree, [integer(0, len(model.forest.outputs) - 1)])
        check("max_depth", max_depth, [NONE, integer(1)])
        features = trees.features_of(model)
        nodes = trees.nodes_of(model, model.tree(tree), features)
        return draw_tree(ax, nodes, features, max_depth)

    def report(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, qid: Any = None
    ) -> Report:
        """One self-contained page of metrics and charts for these rows. A ranker needs `qid`.

        A notebook shows the result inline, and its `save(path)` writes it as HTML.
        """
        return make_report(self, self._fitted, X, y, sample_weight, offset, qid)
