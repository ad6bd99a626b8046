"""The few columns that move each row's score most."""

from typing import Any

import numpy as np

from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.explain.cells import ShownCells
from gbdt_gpu.explain.shap import Attribution
from gbdt_gpu.explain.trees import column_names
from gbdt_gpu.model.parameters import NONE, check, exactly, integer
from gbdt_gpu.model.result import FitResult
from gbdt_gpu.model.tasks import Classification, Task
from gbdt_gpu.tables.labels import check_offset, to_host
from gbdt_gpu.threads import spans

STRENGTHS = {"both": np.abs, "up": np.positive, "down": np.negative}
VALUES_AT_ONCE = 1 << 23


def reasons_of(
    fit: FitResult,
    X: Any,
    offset: Any,
    top: int,
    direction: str,
    output: int | None,
    device: str,
    n_jobs: int | None,
) -> dict[str, np.ndarray]:
    """The columns of the table that `Explaining.reasons` gives."""
    model = fit.model
    check("top", top, [integer(1)])
    check("direction", direction, [*map(exactly, STRENGTHS)])
    check("output", output, [NONE, integer(0, model.n_outputs - 1)])
    cells, names = ShownCells(model.schema, X), np.array(column_names(model.schema), object)
    data = Dataset.unbinned(X, None)
    offset = offset if np.isscalar(offset) else check_offset(offset, len(data))
    orders, strongest = [], []
    for rows in spans(len(data), max(VALUES_AT_ONCE // (len(names) * model.n_outputs), 1)):
        own = offset if offset is None or np.isscalar(offset) else offset[rows]
        part = X if rows == slice(0, len(data)) else data.subset(rows)
        values = to_host(Attribution(model, part, device, n_jobs).values(own))
        effects = _of_output(values.reshape(len(values), -1, model.n_outputs), fit.task, output)
        order = np.argsort(-STRENGTHS[direction](effects), axis=1, kind="stable")[:, :top]
        orders.append(order.T.copy())
        strongest.append(np.take_along_axis(effects, order, axis=1).T)

    table, ranked = {}, zip(np.hstack(orders), np.hstack(strongest), strict=True)
    for rank, (columns, effects) in enumerate(ranked, 1):
        counts, words = STRENGTHS[direction](effects) > 0, np.full(len(effects), None)
        for column in np.unique(columns[counts]).tolist():
            chosen = np.flatnonzero(counts & (columns == column))
            words[chosen] = cells.words(chosen, column)
        table[f"reason_{rank}"] = np.where(counts, names[columns], np.array(None))
        table[f"value_{rank}"], table[f"shap_{rank}"] = words, np.where(counts, effects, 0.0)
    return table


def _of_output(values: np.ndarray, task: Task, output: int | None) -> np.ndarray:
    """From [row, column and bias, output], take each row's [column] for the output to explain."""
    if output is None and isinstance(task, Classification):
        if len(task.classes) == 2:  # an imported forest has a score for each
            return values[:, :-1, -1]
        return values[np.arange(len(values)), :-1, values.sum(axis=1).argmax(axis=1)]
    return values[:, :-1, output or 0]
