"""A Dataset whose rows come from a stream."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, cast

import numpy as np
from scipy import sparse

from gbdt_gpu import labels
from gbdt_gpu.backends import Backend, open_backend
from gbdt_gpu.binning import sample_rows
from gbdt_gpu.dataset import Dataset
from gbdt_gpu.model import Model
from gbdt_gpu.parameters import check_parameters
from gbdt_gpu.streams.batches import Batches, Part, Roles, joined
from gbdt_gpu.streams.parquet import names_in
from gbdt_gpu.streams.stream import Stream
from gbdt_gpu.tables import Summary, schema_of, summarize
from gbdt_gpu.tables.sources import SparseMatrix
from gbdt_kernels.rules.primitives import Array

SETTINGS = ("categorical_features", "max_bins", "device", "n_jobs")


class StreamedDataset(Dataset):
    """Its `X` is a `Stream`. Binning costs less than reading, so it is done on the host."""

    _source: Any
    _as_source = staticmethod(lambda X: X)
    device = "auto"  # until it has bins

    def _learn(
        self, categorical_features: Any, max_bins: int, n_jobs: int | None, earlier: Model | None
    ) -> None:
        """A subset that has no bins yet learns them from its own rows."""
        self.categorical_features, self.max_bins = categorical_features, max_bins
        self.device, self._n_jobs = "cpu", n_jobs
        stream, rows = self._source, self._source_rows
        counted = labels.weighted_rows(self.sample_weight)
        if rows is not None:
            counted = rows if counted is None else rows[counted]
        self.schema = stream.schema or stream.learn_schema(categorical_features, counted)
        with open_backend("cpu", n_jobs) as host:
            sample = np.r_[sample_rows(stream.n_rows, counted)]
            self.binning = stream.learn_binning(self.schema, sample, max_bins, host.threads)
            self._columns, self.codes = stream.bins_and_codes(host, self.schema, self.binning)
            if rows is not None:
                self._columns = host.take_rows(self._columns, rows)
                self.codes = {column: codes[rows] for column, codes in self.codes.items()}

    def _bin_again(self, backend: Backend, model: Model) -> Array:
        with open_backend("cpu", backend.threads) as host:
            columns, rows = self._source.bins_for(host, model), self._source_rows
            return backend.upload(columns if rows is None else host.take_rows(columns, rows))


def from_batches(
    given: Any, target: str | None, drop: str | Iterable[str], others: dict[str, Any]
) -> Dataset:
    """One pass gives the labels and the schema, the next the bin edges, and the last the bins."""
    settings = {name: others.pop(name) for name in SETTINGS if name in others}
    listed = settings.pop("categorical_features", None)
    check_parameters(settings)
    batches = Batches(given, Roles.of(target, others, names_in(drop)))
    own: dict[str, list[np.ndarray]] = {}
    sizes = []

    def noted(part: Part) -> Part:
        sizes.append(part.source.n_rows)
        for label, values in part.labels.items():
            own.setdefault(label, []).append(values)
        return part

    def summary(part: Part) -> Summary:
        weights = part.labels.get("sample_weight")
        counted = None if weights is None or weights.all() else np.flatnonzero(weights)
        return summarize(part.source, listed, counted)

    parts: Iterator[Part] = map(noted, batches.first_pass())
    if (first := next(parts, None)) is None:
        raise ValueError("The batches have no rows.")
    parts = chain([first], parts)
    kind: type[Dataset]
    if isinstance(first.source, SparseMatrix):  # about as small as its bins, so simply joined
        kind, X = Dataset, sparse.vstack([cast(Any, p.source).array.copy() for p in parts], "csr")
    else:
        schema = schema_of(map(summary, parts))
        kind, X = StreamedDataset, Stream(batches, sum(sizes), len(schema.columns), schema)
    per_row: Any = {label: joined(label, own.pop(label)) for label in list(own)}
    return kind(X, **per_row, categorical_features=listed, **settings)
