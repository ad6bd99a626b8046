"""The first pass over a user's batches."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, cast

import numpy as np
from scipy import sparse

from gbdt_gpu.dataset.stores.stream import Stream
from gbdt_gpu.dataset.streams.batches import Batches, Part, Roles
from gbdt_gpu.dataset.streams.parquet import names_in
from gbdt_gpu.tables import Summary, schema_of, summarize
from gbdt_gpu.tables.labels import joined
from gbdt_gpu.tables.sources import SparseMatrix


def read_batches(
    given: Any, target: str | None, drop: str | Iterable[str], roles: dict[str, Any], listed: Any
) -> tuple[Any, dict[str, Any]]:
    """Read the batches once, for their labels and schema. Return the table and the labels.

    `roles` names the columns that hold labels, and `listed` is `categorical_features`.
    """
    batches = Batches(given, Roles.of(target, roles, names_in(drop)))
    own: dict[str, list[np.ndarray]] = {}
    sizes = []

    def noted(part: Part) -> Part:
        sizes.append(part.source.n_rows)
        for label, values in part.labels.items():
            own.setdefault(label, []).append(values)
        return part

    def summary(part: Part) -> Summary:
        weights = part.labels.get("sample_weight")
        nonzero_weight_rows = None if weights is None or weights.all() else np.flatnonzero(weights)
        return summarize(part.source, listed, nonzero_weight_rows)

    parts: Iterator[Part] = map(noted, batches.first_pass())
    if (first := next(parts, None)) is None:
        raise ValueError("The batches have no rows.")
    parts = chain([first], parts)
    if isinstance(first.source, SparseMatrix):  # about as small as its bins, so simply joined
        X = sparse.vstack([cast(Any, p.source).array.copy() for p in parts], "csr")
    else:
        schema = schema_of(map(summary, parts))
        X = Stream(batches, sum(sizes), len(schema.columns), schema)
    return X, {label: joined(label, own.pop(label)) for label in list(own)}
