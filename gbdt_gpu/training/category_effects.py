"""The strong effects of columns that have too many categories for trees to split them directly.

A target statistic misses a category that acts through another column, such as a slope for each
store, and it blurs an effect that is far larger than the noise. So what a pilot fit leaves
unexplained is searched for effects of the form (a number for each category) times (a curve of
another column, or 1). The numbers become a feature, and the trees find the curve again.

Like a direct split, the feature has seen its rows' targets. It is made only where rows predict the
other rows of their category well enough to repay that, and only for categories with several rows.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gbdt_gpu.collectives.partition import RowGroups
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.tables.derived import CategoryLookup
from gbdt_gpu.training.pilot import Pilot, Steps, independent_rows
from gbdt_gpu.training.target_encoding import LearnedFeatures

SAMPLE_ROWS, ROUNDS, RATE = 100_000, 10, 0.5
MOST_PARTNERS, MOST_EFFECTS = 200, 6  # columns that are tried, and effects for each output
PIECES = 8  # of a curve, beside one for missing values
LEAST_ROWS = 4  # of a category that gets a number
LEAST_EVIDENCE = 6.0  # standard errors
# Shares of the unexplained variance. A plain effect must be larger if it has a target statistic.
LEAST_SHARE, LEAST_SHARE_IF_ENCODED = 0.05, 0.4
SWEEPS = 8


class _Cells(NamedTuple):
    """The rows by a column's category, and by a piece of another column's range."""

    column: int
    categories: np.ndarray
    pieces: np.ndarray | None = None

    def ids(self) -> np.ndarray:
        return self.categories * (PIECES + 1) + (0 if self.pieces is None else self.pieces)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Sum by [category, piece]."""
        size = (self.categories.max() + 1) * (PIECES + 1)
        return np.bincount(self.ids(), values, size).reshape(-1, PIECES + 1)


def learn_effects(
    data: Dataset,
    params: ResolvedParams,
    encodings: LearnedFeatures,
    groups: RowGroups,
    outputs: Sequence[Steps],
) -> LearnedFeatures:
    """Find the strong effects of the columns that `encodings` has made unusable."""
    assert data.bins is not None
    columns = encodings.unusable
    encoded = [each.columns[0] for each in encodings.derived if len(each.columns) == 1]
    # A group's rows would vouch for each other.
    rows, codes = independent_rows(data._partition, groups, SAMPLE_ROWS), data.bins.codes
    plain = [_Cells(column, rows.of(codes[column]).astype(np.intp) + 1) for column in columns]
    plain = [cells for cells in plain if _is_common(cells)[cells.categories].mean() > 0.5]
    if not plain:
        return LearnedFeatures()
    pilot, others = Pilot(data, rows, params), np.delete(np.arange(data.shape[1]), list(columns))
    partners, bins = pilot.columns(others, MOST_PARTNERS)
    sizes = data.bins.bin_mapper.bins[partners] - 1
    pieces = [_pieces(own, size) for own, size in zip(bins, sizes, strict=True) if size > 1]

    def unexplained(steps: Steps) -> Steps:
        return Steps(steps.values - pilot.fit(steps, others, ROUNDS, RATE), steps.weights)

    derived = tuple(
        effect
        for steps in outputs
        for effect in _effects(steps.sampled(rows), plain, pieces, encoded, unexplained)
    )
    values = tuple(each.compute(data.bins.schema, [codes[each.columns[0]]]) for each in derived)
    return LearnedFeatures(derived, values)


def _pieces(bins: np.ndarray, size: int) -> np.ndarray:
    """Join a column's `size` value bins into pieces. Missing values keep the piece 0."""
    return (-(-np.arange(size + 1) * PIECES // size)).astype(np.uint8)[bins]


def _is_common(cells: _Cells) -> np.ndarray:
    return np.bincount(cells.categories) >= LEAST_ROWS


def _effects(
    steps: Steps,
    plain: Sequence[_Cells],
    pieces: Sequence[np.ndarray],
    encoded: Sequence[int],
    unexplained: Callable[[Steps], Steps],
) -> Iterator[CategoryLookup]:
    """Take the strongest effect out of the steps, until no strong one is left."""
    left, taken = unexplained(steps), set()
    for _ in range(MOST_EFFECTS):
        found = [each for cells in plain for each in _candidates(cells, pieces, encoded, left)]
        found = [(share, cells) for share, cells in found if _key(cells) not in taken]
        if not found:
            return
        _, cells = max(found, key=lambda each: each[0])
        taken.add(_key(cells))
        # The effect was noise to the pilot, so both are fitted again with the other known.
        _, rough = _factor(cells, left)
        left = unexplained(steps._replace(values=steps.values - rough))
        numbers, fitted = _factor(cells, left._replace(values=left.values + rough))
        steps = steps._replace(values=steps.values - fitted)
        left = left._replace(values=left.values + rough - fitted)
        keys = np.flatnonzero(_is_common(cells))
        yield CategoryLookup((cells.column,), keys, numbers[keys], 0.0, "effect")


def _key(cells: _Cells) -> tuple[int, int]:
    return cells.column, id(cells.pieces)


def _candidates(
    plain: _Cells, pieces: Sequence[np.ndarray], encoded: Sequence[int], left: Steps
) -> Iterator[tuple[float, _Cells]]:
    """Yield one column's strong effects, each after its share of the variance."""
    pulls = left.values * left.weights
    pulls -= pulls.mean()
    pulls /= np.sqrt((pulls * pulls).mean()) or 1.0
    alone = _share(plain.categories, pulls)
    if alone >= (LEAST_SHARE_IF_ENCODED if plain.column in encoded else LEAST_SHARE):
        yield alone, plain
        return
    sums, counts = np.bincount(plain.categories, pulls), np.bincount(plain.categories)
    pulls = pulls - (sums / np.maximum(counts, 1))[plain.categories]
    first_ids = plain.ids()
    for own in pieces:
        if share := _share(first_ids + own, pulls):
            yield share, plain._replace(pieces=own)


def _share(ids: np.ndarray, pulls: np.ndarray) -> float:
    """The mean product of a row's pull and its cell's others, or 0 if small or maybe chance."""
    squares, others = pulls * pulls, np.maximum(np.bincount(ids) - 1, 1)
    sums, energies = np.bincount(ids, pulls), np.bincount(ids, squares)
    total = ((sums * sums - energies) / others).sum()
    if total < LEAST_SHARE * len(ids):
        return 0.0
    variance = 2 * ((energies * energies - np.bincount(ids, squares * squares)) / others**2).sum()
    return total / len(ids) if total * total > LEAST_EVIDENCE**2 * variance else 0.0


def _factor(cells: _Cells, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """Fit a number for each category times a curve, by alternating least squares.

    Return the numbers, and each row's fitted value.
    """
    sums, weights = cells.totals(steps.values * steps.weights), cells.totals(steps.weights)
    if cells.pieces is not None:  # the plain effect is not this one's to explain
        means = sums.sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-300)
        sums = sums - weights * means[:, None]
    prior = steps.weights.mean() / 10
    means = sums / (weights + prior)
    curve = means[(sums * means).sum(axis=1).argmax()]
    for _ in range(SWEEPS):
        curve = curve / (np.sqrt((weights * curve * curve).sum() / weights.sum()) or 1.0)
        numbers = (sums * curve).sum(axis=1) / ((weights * curve * curve).sum(axis=1) + prior)
        column = numbers[:, None]
        curve = (sums * column).sum(axis=0) / np.maximum((weights * column**2).sum(axis=0), 1e-300)
    return numbers, (column * curve).ravel()[cells.ids()]
