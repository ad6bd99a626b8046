"""Putting several models' trees into one model, with no change in where any row goes.

The result has only the bin edges, categories and derived features that its splits need.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.model.merged_schema import digits_in, merged_schema
from gbdt_gpu.model.sides import (
    MOST_EDGES,
    VALUE_BINS,
    UsedFeature,
    bins_by_category,
    first_columns,
    left_bins,
    send_left,
    used_features,
)
from gbdt_gpu.tables.derived import CategoryLookup, ColumnCopy, Derived, Formula
from gbdt_kernels.rules.records import BINS, MISSING


def pruned(model: Model) -> Model:
    """The same model, with nothing of the training table that no prediction needs."""
    return merged([model])


def merged(models: Sequence[Model]) -> Model:
    """A model with the first one's base scores, and then every model's trees in turn."""
    whole = models[0].with_trees([tree for model in models for tree in model.trees()])
    merger = _Merger(models, whole.forest.splits)
    return replace(
        whole, schema=merger.schema, bin_mapper=merger.bin_mapper, derived=tuple(merger.derived)
    )


class _Merger:
    """Works out the `schema`, `derived` features and `bin_mapper`, and rewrites `splits` to suit.

    A split's *place* is its index in `splits`.
    """

    def __init__(self, models: Sequence[Model], splits: np.ndarray) -> None:
        self.schema, self._splits = merged_schema(models), splits
        self.derived: list[Derived] = []
        self._edges: list[tuple[np.ndarray, np.ndarray]] = []  # each edge's feature, and the edge
        groupings = defaultdict[int, list[tuple[UsedFeature, np.ndarray]]](list)
        thresholds, on_numbers, start = np.empty(len(splits)), np.ones(len(splits), bool), 0
        for model in models:
            own = model.forest.splits
            span = slice(start, start + len(own))
            thresholds[span] = model.bin_mapper.tops(own["feature"], own["bin"])
            splits["feature"][span] = first_columns(model)[own["feature"]]
            for used in used_features(model, but_numbers=True):
                places = start + used.places
                if used.is_grouping:
                    groupings[used.derived.columns[0]].append((used, places))
                    on_numbers[places] = False
                elif isinstance(used.derived, Formula):
                    formula = used.derived.recoded(partial(self._digits, used))
                    splits["feature"][places] = self._derive_once(formula)
                else:
                    splits["feature"][places] = self._derive(self._lookup(used))
            start = span.stop
        self._place_thresholds(np.flatnonzero(on_numbers), thresholds[on_numbers])
        for column in sorted(groupings):
            self._group(column, groupings[column])
        features, edges = map(np.concatenate, zip(*self._edges, strict=True))
        counts = np.bincount(features, minlength=len(self.schema.columns) + len(self.derived))
        self.bin_mapper = BinMapper.counted(edges[np.argsort(features, kind="stable")], counts)

    def _derive(self, derived: Derived) -> int:
        """Add a derived feature, and give its number."""
        self.derived.append(derived)
        return len(self.schema.columns) + len(self.derived) - 1

    def _derive_once(self, formula: Formula) -> int:
        """As `_derive`, but models that have the same formula share it."""
        if formula in self.derived:
            return len(self.schema.columns) + self.derived.index(formula)
        return self._derive(formula)

    def _digits(self, used: UsedFeature, column: int) -> np.ndarray:
        """For each digit of a merged column, the digit that the feature's own model has for it."""
        return digits_in(used.model.schema, column, self.schema.columns[column].categories)

    def _lookup(self, used: UsedFeature) -> CategoryLookup:
        """Give an encoding the merged schema's keys. What its model never saw stays unseen."""
        rest, values, default = used.telling_entries()
        keys, unit = np.zeros(len(rest), np.int64), 1
        for column in reversed(used.derived.columns):
            rest, own = np.divmod(rest, len(used.model.schema.columns[column].categories) + 1)
            digits = self._digits(used, column)
            entries, merged_digits = _matches(own, digits)
            keys, rest = keys[entries] + unit * merged_digits, rest[entries]
            values, unit = values[entries], unit * len(digits)
        order = np.argsort(keys)
        lookup = _lookup_of(used.derived.columns, keys[order], values[order], default)
        assert isinstance(used.derived, CategoryLookup)
        return replace(lookup, label=used.derived.label)

    def _place_thresholds(self, places: np.ndarray, thresholds: np.ndarray) -> None:
        """Make each feature's thresholds its edges, with a copy of it for each 254 more."""
        splits, finite = self._splits, thresholds < np.inf
        splits["categories"][places] = 0
        endless = places[~finite]  # these part the missing values from the rest
        splits["bin"][endless] = np.where(splits["bin"][endless] == MISSING, MISSING, VALUE_BINS)
        places = places[finite]
        pairs = np.empty(len(places), complex)  # which sort by feature, and then by threshold
        pairs.real, pairs.imag = splits["feature"][places], thresholds[finite]
        pairs, edge_of_split = np.unique(pairs, return_inverse=True)
        features = pairs.real.astype(np.intp)
        copy, rank = np.divmod(np.arange(len(pairs)) - features.searchsorted(features), MOST_EDGES)
        for first in np.flatnonzero((copy > 0) & (rank == 0)).tolist():
            stop = min(first + MOST_EDGES, pairs.real.searchsorted(features[first], "right"))
            place = int(features[first]) - len(self.schema.columns)
            again = self.derived[place] if place >= 0 else ColumnCopy((int(features[first]),))
            features[first:stop] = self._derive(again)
        splits["feature"][places] = features[edge_of_split]
        splits["bin"][places] = 1 + rank[edge_of_split]
        self._edges.append((features, pairs.imag))

    def _group(self, column: int, groupings: list[tuple[UsedFeature, np.ndarray]]) -> None:
        """Share features among a column's splits, until they tell apart more kinds than fit."""
        sharing: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        kinds = np.zeros(len(self.schema.columns[column].categories) + 1, np.intp)  # by digit
        is_first = True
        for used, places in groupings:
            bins = bins_by_category(used.model, used.feature, used.derived)
            bins = bins[self._digits(used, column)]
            own = used.bin_kinds(bins[0])[bins]
            finer = np.unique(kinds * BINS + own, return_inverse=True)[1]
            if finer.max() >= BINS:
                self._share(column, kinds, sharing, is_first)
                sharing, finer, is_first = [], np.unique(own, return_inverse=True)[1], False
            kinds = finer
            sharing.append((places, left_bins(used.splits), bins))
        self._share(column, kinds, sharing, is_first)

    def _share(
        self,
        column: int,
        kinds: np.ndarray,
        sharing: list[tuple[np.ndarray, np.ndarray, np.ndarray]],
        may_use_column: bool,
    ) -> None:
        """Put splits on one feature: the column if its runs of a kind fit, or else a lookup."""
        steps = np.diff(kinds[1:]) != 0
        if may_use_column and np.count_nonzero(steps) <= MOST_EDGES:
            feature, edges = column, np.flatnonzero(steps) + 0.5
            new_bins = np.concatenate([[MISSING, 1], 1 + np.cumsum(steps)])
        else:
            keys = np.flatnonzero(kinds)
            feature = self._derive(_lookup_of((column,), keys, kinds[keys] - 1.0, np.nan))
            edges, new_bins = np.arange(kinds.max() - 1) + 0.5, kinds
        self._edges.append((np.full(len(edges), feature), edges))
        filled, examples = np.unique(new_bins, return_index=True)
        for places, left, bins in sharing:
            new_left = np.zeros_like(left)
            new_left[:, filled] = left[:, bins[examples]]
            send_left(self._splits, places, feature, new_left)


def _matches(wanted: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of positions (i, j) at which `wanted[i] == among[j]`."""
    order = np.argsort(among, kind="stable")
    first, stop = (np.searchsorted(among, wanted, side, order) for side in ("left", "right"))
    i = np.repeat(np.arange(len(wanted)), stop - first)
    return i, order[first[i] + np.arange(len(i)) - np.searchsorted(i, i)]


def _lookup_of(
    columns: tuple[int, ...], keys: np.ndarray, values: np.ndarray, default: float
) -> CategoryLookup:
    if not len(keys):  # a lookup may not be empty
        keys, values = np.zeros(1), np.array([default])
    return CategoryLookup(columns, keys.astype(np.int64), values, default)
