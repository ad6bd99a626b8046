"""Some rows of a table with their SHAP values, few enough to draw."""

from typing import Any

import numpy as np

from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.explain.cells import MISSING, ShownCells
from gbdt_gpu.explain.shap import Attribution
from gbdt_gpu.explain.trees import features_of
from gbdt_gpu.model.ensemble import Model

DRAWN_ROWS = 2000  # more dots would only cover each other


class Sample:
    """A random sample of the rows in `among`, or of all, with their SHAP values.

    `shap` is [row, column, output], with no bias.
    """

    def __init__(
        self, model: Model, X: Any, n_jobs: int | None, among: np.ndarray | None = None
    ) -> None:
        self._cells = ShownCells(model.schema, X)
        self._rows = np.arange(self._cells.n_rows) if among is None else among
        if len(self._rows) > DRAWN_ROWS:
            self._rows = np.sort(np.random.default_rng(0).choice(self._rows, DRAWN_ROWS, False))
        count, self.columns = len(self._rows), features_of(model)[: len(model.schema.columns)]
        rows = Dataset.unbinned(X, None).subset(self._rows)
        values = Attribution(model, rows, "cpu", n_jobs).values(np.zeros((count, model.n_outputs)))
        self.shap = values[:, :-1].reshape(count, -1, model.n_outputs)

    def values(self, column: int) -> np.ndarray:
        """Read a column as floats, with NaN for missing or unseen, and a category as its code."""
        return self._cells.floats(self._rows, column).astype(np.float64)

    def is_missing(self, column: int) -> np.ndarray:
        """A mask of the cells with no value. A category that the model lacks has one."""
        return self._cells.words(self._rows, column) == MISSING

    @property
    def effects(self) -> np.ndarray:
        """The mean size of the SHAP values, as [column, output]."""
        return np.abs(self.shap).mean(axis=0)


def largest(amounts: np.ndarray, count: int) -> list[int]:
    return np.argsort(-amounts, kind="stable")[:count].tolist()
