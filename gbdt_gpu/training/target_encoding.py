"""Target statistics for columns with many categories, and for useful pairs of them.

A category's encoding is the smoothed Newton step of its rows from the starting score, so it suits
every loss, weight and offset. As in CatBoost, the training rows are put in a random order, and each
sees only those before it. Neither its own target nor those of its group enter its encoding, and a
category that it is the first to have gets 0, as an unseen one will.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gbdt_gpu.dataset.derived_bins import TrainingValues
from gbdt_gpu.tables import Schema
from gbdt_gpu.tables.derived import CategoryLookup, Derived, category_keys
from gbdt_gpu.tables.derived.lookups import ENCODING
from gbdt_kernels.cpu.statistics import running_steps
from gbdt_kernels.rules.draws import draw
from gbdt_kernels.rules.records import BINS

ORDER_DRAWS = -3  # random stream id; negative, so never a tree's number
LEAST_CATEGORIES = 16  # fewer are split well as they are
MOST_NATIVE = 64  # with more, splitting a column directly mostly fits noise
SMOOTHING = 5.0  # rows at the starting score that join every category
MOST_OUTPUTS = 8  # that get an encoding each
MOST_PAIRED, MOST_PAIRS = 12, 40
LEAST_EVIDENCE = 3.5  # standard errors by which an encoding must predict what it never saw


class LearnedFeatures(NamedTuple):
    """Derived features, as they were learned from the training rows."""

    derived: tuple[Derived, ...] = ()
    values: tuple[TrainingValues, ...] = ()  # of each, with no row's own target in them
    unusable: tuple[int, ...] = ()  # the features that trees must not split

    @staticmethod
    def joined(*learned: "LearnedFeatures") -> "LearnedFeatures":
        return LearnedFeatures(*(sum(field, ()) for field in zip(*learned, strict=True)))


class _Encoded(NamedTuple):
    """The features from one column or pair: a target statistic for each output, and a count."""

    derived: list[CategoryLookup]
    values: list[np.ndarray]
    steps: np.ndarray  # [output, row]: the target statistics among `values`


class _Encoder:
    """Computes ordered target statistics, on the rows in their random order."""

    def __init__(self, g: np.ndarray, h: np.ndarray, group_ids: np.ndarray, seed: int) -> None:
        self.order = np.argsort(draw(draw(seed, ORDER_DRAWS), group_ids), kind="stable")
        changes = np.diff(group_ids[self.order], prepend=-1) != 0
        self._group_ids = np.cumsum(changes) - 1
        self._stops = np.append(np.flatnonzero(changes)[1:], len(group_ids))
        outputs = heaviest_outputs(h)
        self._labels = [*labels_by_output(ENCODING, h), "count"]
        self._g, self._h = (np.ascontiguousarray(each[outputs][:, self.order]) for each in (g, h))

    def encode(self, columns: tuple[int, ...], row_keys: np.ndarray) -> _Encoded:
        """Encode a column or a pair, from each row's `category_keys`."""
        keys, codes = _compact(row_keys)
        steps, tables = np.empty(self._g.shape), []
        for g, h, own_steps in zip(self._g, self._h, steps, strict=True):
            sums, smoothing = np.zeros((len(keys), 2)), SMOOTHING * h.mean() or 1.0
            running_steps(codes, g, h, self._stops, smoothing, sums, own_steps)
            mean = g.sum() / (h.sum() or 1.0)
            tables.append((sums[:, 1] * mean - sums[:, 0]) / (sums[:, 1] + smoothing))
        # A new row is not among those counted, so a training row does not count its own group.
        counts, own = np.bincount(codes).astype(np.float64), 1
        if len(self._stops) < len(codes):
            together = _compact(codes * len(self._stops) + self._group_ids)[1]
            own = np.bincount(together)[together]
        labelled = zip((*tables, counts), self._labels, strict=True)
        derived = [CategoryLookup(columns, keys, table, 0.0, label) for table, label in labelled]
        return _Encoded(derived, [*steps, counts[codes] - own], steps)

    def evidence(self, steps: np.ndarray, known: list[np.ndarray]) -> float:
        """Score how well `steps` predict the gradients beyond `known`, in standard errors."""
        best = 0.0
        for output, (g, h) in enumerate(zip(self._g, self._h, strict=True)):
            basis: list[np.ndarray] = []
            for column in (np.ones(len(g)), *(each[output] for each in known), steps[output]):
                whole = (column * column * h).sum()
                for earlier in basis:
                    column = column - earlier * (column * earlier * h).sum()
                left = (column * column * h).sum()
                basis.append(column / np.sqrt(left) if left > 1e-12 * whole else 0 * column)
            agreement = -g * basis[-1]
            by_group = np.bincount(self._group_ids, agreement)
            best = max(best, agreement.sum() / (np.sqrt((by_group * by_group).sum()) or np.inf))
        return best


def heaviest_outputs(h: np.ndarray) -> np.ndarray:
    """The outputs that features are derived for, given the hessians [output, row]."""
    return np.sort(np.argsort(-h.sum(axis=1), kind="stable")[:MOST_OUTPUTS])


def labels_by_output(label: str, h: np.ndarray) -> list[str]:
    """A label for each of the `heaviest_outputs`, with its number if the model has several."""
    return [label] if len(h) == 1 else [f"{label}_{output}" for output in heaviest_outputs(h)]


def _compact(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, and each row's place among them."""
    if keys.max() > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    present = np.bincount(keys) > 0
    return np.flatnonzero(present), (np.cumsum(present) - 1)[keys]


def large_columns(schema: Schema) -> list[int]:
    """The columns with enough categories to be worth encoding."""
    categorical = np.flatnonzero(schema.categorical).tolist()
    return [c for c in categorical if len(schema.columns[c].categories) >= LEAST_CATEGORIES]


def learn_encodings(
    schema: Schema,
    codes_of: Callable[[int], np.ndarray],
    group_ids: np.ndarray,
    seed: int,
    derivatives: Callable[[], tuple[np.ndarray, np.ndarray]],
) -> LearnedFeatures:
    """Encode the large categorical columns, and the pairs of columns, that predict the target.

    `codes_of` gives a column's category codes. The rows of a group do not see each other.
    `derivatives` gives the gradients and hessians [output, row] at the starting scores.
    """
    categorical = np.flatnonzero(schema.categorical).tolist()
    sizes = {column: len(schema.columns[column].categories) for column in categorical}
    large = large_columns(schema)
    encoder = _Encoder(*derivatives(), group_ids, seed)
    codes = {column: codes_of(column)[encoder.order] for column in categorical}

    def encode(*columns: int) -> _Encoded:
        return encoder.encode(columns, category_keys(schema, columns, [codes[c] for c in columns]))

    singles = {column: encode(column) for column in codes}
    strength = {column: encoder.evidence(singles[column].steps, []) for column in codes}
    useful = [column for column in large if strength[column] >= LEAST_EVIDENCE]
    pairs: list[tuple[float, _Encoded]] = []
    strongest = sorted(codes, key=lambda column: (-strength[column], -sizes[column]))[:MOST_PAIRED]
    for a, b in itertools.combinations(sorted(strongest), 2):
        if a not in large and b not in large:
            continue
        pair = encode(a, b)
        evidence = encoder.evidence(pair.steps, [singles[a].steps, singles[b].steps])
        # Trees find the pairs of columns that they can see, unless only the pair has any signal.
        hidden = a in useful and b in useful and max(sizes[a], sizes[b]) >= BINS
        if hidden or evidence >= LEAST_EVIDENCE + max(strength[a], strength[b]):
            pairs = sorted([*pairs, (evidence, pair)], key=lambda each: -each[0])[:MOST_PAIRS]

    chosen = [singles[column] for column in useful] + [pair for _, pair in pairs]
    derived = tuple(each for encoded in chosen for each in encoded.derived)
    places = np.argsort(encoder.order)
    values = tuple(each[places] for encoded in chosen for each in encoded.values)
    return LearnedFeatures(derived, values, tuple(c for c in large if sizes[c] > MOST_NATIVE))
