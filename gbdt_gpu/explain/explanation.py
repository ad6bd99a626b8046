"""SHAP values as the `shap` package's Explanation, which its plots take."""

from typing import Any

import numpy as np

from gbdt_gpu.explain.cells import ShownCells
from gbdt_gpu.explain.shap import Attribution
from gbdt_gpu.explain.trees import column_names
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables.labels import to_host


def explanation_of(
    model: Model, X: Any, offset: Any, outputs: list[str], device: str, n_jobs: int | None
) -> Any:
    """The plots compute on `data`, so it is all floats. They label with `display_data`."""
    try:
        import shap
    except ImportError as error:
        raise ImportError(
            "explain needs the shap package: pip install shap. shap_values needs none."
        ) from error
    cells, names = ShownCells(model.schema, X), column_names(model.schema)
    values = to_host(Attribution(model, X, device, n_jobs).values(offset))
    rows = np.arange(cells.n_rows)
    data = np.column_stack([cells.floats(rows, column) for column in range(len(names))])
    data = data.astype(np.float64, copy=False)
    worded = [column for column in range(len(names)) if not cells.is_number(column)]
    shown: Any = data.astype(object) if worded else None
    for column in worded:
        words = cells.words(rows, column)
        # Matplotlib would read the text between two dollar signs as mathematics.
        shown[:, column] = [x.replace("$", r"\$") if x.count("$") > 1 else x for x in words]
        if model.schema.categorical[column]:  # each gets a tick, so a missing one needs a place too
            data[:, column] = np.unique(words, return_inverse=True)[1]
    return shap.Explanation(
        values[:, :-1],
        base_values=values[:, -1],
        data=data,
        display_data=shown,
        feature_names=names,
        output_names=outputs if len(outputs) > 1 else None,
    )
