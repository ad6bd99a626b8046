"""The columns that are no features, but play a role such as the target or the weight."""

import numpy as np

from gbdt_gpu.cli.readers.stored import Values
from gbdt_gpu.tables.cells import Coded
from gbdt_gpu.tables.held import array_of

# How to read the column that plays each role. None infers it.
ROLE_KINDS = {
    "target": "number",
    "weight": "number",
    "offset": "number",
    "position": "number",
    "group": "label",
    "query": "label",
    "time": None,
}


def absent(values: Values) -> np.ndarray:
    """A mask of the rows that have no value."""
    if isinstance(values, Coded):
        return np.array([level is None for level in values.levels]).take(values.codes)
    return np.ma.getmaskarray(values)


def name_rows(rows: np.ndarray) -> str:
    """The rows of a mask, for a message."""
    more = f" and {rows.sum() - 1:,} more" if rows.sum() > 1 else ""
    return f"data row {rows.argmax() + 1}{more}"


def complete(values: Values, role: str, name: str) -> np.ndarray:
    """A column with a role, such as the target, which needs a usable value in every row."""
    cells = array_of(values) if isinstance(values, Coded) else np.asarray(values)
    unusable = absent(values)
    if cells.dtype.kind == "f":
        unusable = unusable | ~np.isfinite(cells)
    problems = {"is missing or infinite": unusable}
    if role == "weight":
        problems["is negative"] = cells < 0
    for problem, rows in problems.items():
        if rows.any():
            raise ValueError(
                f"The {role} {name!r} {problem} in {name_rows(rows)}. Correct or remove such rows."
            )
    return cells
