"""The objects that `gbdt_gpu.runtime.load` gives."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from gbdt_gpu.model import model_file
from gbdt_gpu.model.result import Finish, no_results
from gbdt_gpu.model.survival import survival_at
from gbdt_gpu.model.tasks import Survival
from gbdt_gpu.runtime.walk import Walker
from gbdt_gpu.tables import Schema, Table, as_source, read_table
from gbdt_gpu.tables.derived import host_blocks
from gbdt_gpu.tables.sources import NoRowsError, is_sparse
from gbdt_kernels.rules.elementary import exp64

CELLS_PER_READ = 1 << 20  # bounds the copy of the user's table
FEW_VALUES = 4  # whose exponentials are quicker one at a time than as an array


def load(source: str | os.PathLike[str] | bytes) -> "Predictor":
    """Read a model file, or its bytes, for prediction. No code in the file is ever run.

    The result is a `Classifier` if the model has classes, a `SurvivalPredictor` if it has
    survival curves, and a plain `Predictor` otherwise.
    """
    saved = model_file.read(source)
    if isinstance(saved.fit.task, Survival):
        return SurvivalPredictor(saved)
    return (Predictor if saved.fit.task.classes is None else Classifier)(saved)


class _NumPyArithmetic:
    """The CPU backend's arithmetic, from the same rule, uncompiled."""

    xp = np

    def exp(self, values: np.ndarray) -> np.ndarray:
        if values.size > FEW_VALUES:
            return exp64(values)
        return np.array(list(map(exp64, values.ravel().tolist()))).reshape(values.shape)

    def upload(self, array: np.ndarray) -> np.ndarray:
        return array

    download = upload


_ARITHMETIC = _NumPyArithmetic()


class Predictor:
    """A saved model that predicts with the estimator's bits. Threads may share it.

    `X` is any table that the estimator takes, such as a list of dicts, but no `Dataset` or Dask
    collection. `offset` is needed if the model was fitted with one. `n_rounds` uses only the first
    rounds.

    Attributes
    ----------
    schema_ : Schema
        The name, kind and categories of each column.
    metadata_ : dict
        The estimator's `metadata_` when it was saved.
    uses_offset_ : bool
        Whether the model was fitted with an offset, and so needs one.
    """

    def __init__(self, saved: model_file.Saved) -> None:
        self._saved, self._fit, self._walker = saved, saved.fit, Walker(saved.fit.model)
        self._shorter: tuple[int | None, Walker] = None, self._walker  # for the last `n_rounds`
        self.schema_: Schema = saved.fit.model.schema
        self.metadata_, self.uses_offset_ = saved.metadata, saved.fit.model.uses_offset

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (model_file.to_bytes(self._saved),)

    def predict(self, X: Any, offset: Any = None, *, n_rounds: int | None = None) -> np.ndarray:
        """The estimator's `predict`: each row's target, class or ranking score."""
        return self._run(X, offset, self._fit.predictions, n_rounds)

    def decision_function(
        self, X: Any, offset: Any = None, *, n_rounds: int | None = None
    ) -> np.ndarray:
        """The raw scores, before the link: [row], or [row, output] for several."""
        return self._run(X, offset, self._fit.decisions, n_rounds)

    def _run(self, X: Any, offset: Any, finish: Finish, n_rounds: int | None) -> np.ndarray:
        model, walker = self._fit.model.for_prediction, self._walker_of(n_rounds)
        try:
            table = read_table(as_source(X), model.schema)
        except NoRowsError:
            return no_results(model, finish, _ARITHMETIC)
        offset = model.checked_offset(offset, table.n_rows)
        parts = []
        for rows, values in self._chunks(table, walker.features):
            scores = np.empty((model.n_outputs, values.shape[1]))
            scores.T[...] = (
                model.base_scores if offset is None else model.base_scores + offset[rows]
            )
            walker.add_trees(values, scores)
            parts.append(finish(_ARITHMETIC, scores).T)
        return np.ascontiguousarray(parts[0] if len(parts) == 1 else np.concatenate(parts))

    def _walker_of(self, n_rounds: int | None) -> Walker:
        if n_rounds is None:
            return self._walker
        last, walker = self._shorter
        if n_rounds != last:
            walker = Walker(self._fit.model.first_rounds(n_rounds))
            self._shorter = n_rounds, walker
        return walker

    def _chunks(self, table: Table, used: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Cover the rows with the floats [feature, row] of the features that the trees use."""
        model = self._fit.model
        if sparse := is_sparse(table.source):
            from gbdt_gpu.tables.sparse_values import sparse_values  # which needs SciPy

            matrix = sparse_values(table, slice(0, table.n_rows), model.derived, used)
            matrix = matrix[:, used].tocsr()
        every = slice(0, len(model.bin_mapper))
        step = max(1, CELLS_PER_READ // (len(used) if sparse else every.stop))
        for start in range(0, table.n_rows, step):
            rows = slice(start, min(start + step, table.n_rows))
            if is_sparse(table.source):
                yield rows, table.source.densified(matrix[rows], "F").T
                continue
            blocks = [
                block.T for _, block in host_blocks(model.features_in_use(table), rows, every)
            ]
            values = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
            yield rows, values if len(used) == len(values) else values[used]


class Classifier(Predictor):
    """A `Predictor` of classes, or of several yes-or-no labels."""

    @property
    def classes_(self) -> np.ndarray:
        """The classes, in the order of the columns of `predict_proba`."""
        assert self._fit.task.classes is not None
        return self._fit.task.classes

    def predict_proba(
        self, X: Any, offset: Any = None, *, n_rounds: int | None = None
    ) -> np.ndarray:
        """Probabilities, as [row, class] in the order of `classes_`."""
        return self._run(X, offset, self._fit.probabilities, n_rounds)


class SurvivalPredictor(Predictor):
    """A `Predictor` of the time until an event."""

    def predict_survival(self, X: Any, times: Any, offset: Any = None) -> np.ndarray:
        """Each row's chance of having no event up to and at each time, as [row, time]."""
        return self._run(X, offset, survival_at(self._fit, times), None)


# A pickle names the public function, so that this module can move.
load.__module__ = "gbdt_gpu.runtime"
