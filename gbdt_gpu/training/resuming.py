"""Resuming a fit: knowing its rows again, and putting its trees back on their bins."""

import hashlib
from dataclasses import replace

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.binning.sparse import SparseBins
from gbdt_gpu.collectives.partition import Sample
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.model.merged_schema import digits_in
from gbdt_gpu.model.sides import (
    UsedFeature,
    bins_by_category,
    left_bins,
    send_left,
    used_features,
)
from gbdt_gpu.tables.derived import CategoryLookup, ColumnCopy, Formula
from gbdt_kernels.rules.draws import draw
from gbdt_kernels.rules.records import BINS, MISSING

SAMPLED = 256  # rows, and categories of a column, that a fingerprint reads whole


class Unresumable(Exception):
    """The trees use a feature that these rows and parameters do not give."""


def fingerprint(backend: Backend, data: Dataset) -> str:
    """Digest binned rows whose `y` is encoded, alike for every device and container."""
    assert data.bins is not None
    bins, count, weights = data.bins, len(data), data.sample_weight
    partition, communicator = data._partition, data._partition.communicator
    rows = Sample(partition, partition.evenly_spaced(SAMPLED))
    if weights is not None:
        heaviest = communicator.max(weights)
        weights = weights / heaviest if communicator.min(weights) < heaviest else None
    parts = [count, bins.bin_mapper.edges, _bin_sums(backend, data, rows)]
    for values in (data.y, weights, data.offset):
        if values is not None:
            total = np.asarray(values, np.float64).view(np.uint64).sum(keepdims=True)
            parts += [rows.of(values.T).T, communicator.allreduce(total)]
    digest = hashlib.blake2b(digest_size=8)
    for part in parts:
        digest.update(np.asarray(part).tobytes())
    for column in np.flatnonzero(bins.schema.categorical).tolist():
        digest.update(repr(bins.schema.columns[column].categories[:SAMPLED]).encode())
    return digest.hexdigest()


def _bin_sums(backend: Backend, data: Dataset, rows: Sample) -> np.ndarray:
    """Sum each feature's bins in some rows, with a random factor for each row."""
    assert data.bins is not None
    partition, own = rows.partition, rows.positions
    X_binned = backend.take_rows(data.bins.X_binned, own)
    factors = draw(0, partition.rows).astype(np.int64)
    if isinstance(X_binned, SparseBins):
        return partition.communicator.allreduce(X_binned.codes.T @ factors)
    conventions = data.bins.schema.conventions
    absent = np.nan if conventions and conventions.absent_is_missing else 0.0
    codes = backend.download(X_binned)[:, : len(own)]
    codes = codes ^ data.bins.bin_mapper.absent_bins(absent)[:, None]
    return partition.communicator.allreduce(np.einsum("fr,r->f", codes, factors))


def restated(model: Model, features: Model) -> Model:
    """Put a model's trees on the `features` that they were grown on, which a file prunes."""
    result = replace(features.with_trees(model.trees()), base_scores=model.base_scores)
    splits = result.forest.splits
    for used in used_features(model):
        if used.is_grouping:
            send_left(splits, used.places, used.derived.columns[0], _left_bins(used, features))
            continue
        bins = used.splits["bin"]
        thresholds = model.bin_mapper.tops(used.splits["feature"], bins)
        feature = _feature_with(used, thresholds[thresholds < np.inf], features)
        new_bins = 1 + features.bin_mapper.edges_of(feature).searchsorted(thresholds)
        splits["feature"][used.places] = feature
        splits["bin"][used.places] = np.where(bins == MISSING, MISSING, new_bins)
    return result


def _left_bins(used: UsedFeature, features: Model) -> np.ndarray:
    """Whether each bin of a categorical column of `features` goes left at each split."""
    column = used.derived.columns[0]
    digits = digits_in(used.model.schema, column, features.schema.columns[column].categories)
    old = bins_by_category(used.model, used.feature, used.derived)[digits]
    new, old = np.divmod(
        np.unique(bins_by_category(features, column, ColumnCopy((column,))) * BINS + old), BINS
    )
    left, new_left = left_bins(used.splits)[:, old], np.zeros((len(used.places), BINS), bool)
    new_left[:, new] = left
    if (new_left[:, new] != left).any():
        raise Unresumable
    return new_left


def _feature_with(used: UsedFeature, thresholds: np.ndarray, features: Model) -> int:
    """Find the column or the derived feature that `used` is, which has these among its edges."""
    derived, width = used.derived, len(features.schema.columns)
    candidates = [derived.columns[0]]
    if isinstance(derived, CategoryLookup):
        candidates = [
            feature
            for feature, other in enumerate(features.derived, width)
            if isinstance(other, CategoryLookup)
            and other.columns == derived.columns
            and np.isin(derived.values, np.append(other.values, other.default)).all()
        ]
    elif isinstance(derived, Formula):

        def digits(column: int) -> np.ndarray:
            return digits_in(features.schema, column, used.model.schema.columns[column].categories)

        candidates = [
            feature
            for feature, other in enumerate(features.derived, width)
            if isinstance(other, Formula) and other.recoded(digits) == derived
        ]
    for feature in candidates:
        if np.isin(thresholds, features.bin_mapper.edges_of(feature)).all():
            return feature
    raise Unresumable
