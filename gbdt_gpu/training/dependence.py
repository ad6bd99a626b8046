"""Warning that rows are grouped or ordered in time, so that a random split flatters the model.

Whether new rows will be of new groups or later times is the user's to know. So a fit looks for the
signs, measures what they would cost, and names the parameter that would tell it.
"""

import itertools
import re
import warnings
from collections.abc import Iterator

import numpy as np

from gbdt_gpu.collectives.partition import Sample
from gbdt_gpu.collectives.stretches import overlapping
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.training.pilot import Pilot, Steps, independent_rows, is_drawn
from gbdt_gpu.training.splits import sampling_groups
from gbdt_kernels.rules.draws import DRAWS, draw
from gbdt_kernels.rules.records import BINS

LEAST_ROWS, SAMPLE_ROWS, ROUNDS, RATE = 500, 20_000, 8, 0.6
MOST_COLUMNS = 64
FEW_RUNS = 50  # of equal targets: the table is sorted by class
HELD = 0.25  # the share of the times or groups that are held out
NEIGHBOURS, STICKY = 2000, 0.35  # pairs of rows, and how close they are beside random pairs
FINE_BINS, MOST_FINE, PAIRED_ROWS, CROWDED = 32, 12, 8000, 0.4  # see `_shared_values`
TIME_NAME = re.compile(r"(^|[\W_])(date|datetime|timestamp|month)$|^(time|week|day)$", re.I)
# Far worse is this many times the squared error, or losing this share of the gain over a constant.
FAR_WORSE, MOST_LOST = 1.3, 0.7
LEAST, LEAST_EVIDENCE = 0.1, 4.0  # excess: as a share of a constant's error, and in standard errors

BY_TIME = "pass cv=TimeSeriesSplit() with the rows in order of time"
BY_GROUP = "pass groups to fit"


def warn_if_dependent(data: Dataset, params: ResolvedParams, steps: Steps) -> None:
    """Warn if holding out the latest rows, or whole groups, is far worse than a random split."""
    if len(data) < LEAST_ROWS:
        return
    # The splits respect copies.
    rows = independent_rows(data._partition, sampling_groups(data), SAMPLE_ROWS)
    pilot, sample = Pilot(data, rows, params), steps.sampled(rows)
    for held, sign, advice in _suspect_splits(data, params, pilot):
        if _is_far_worse(pilot, sample, held, data.shape[1]):
            warnings.warn(
                f"{sign}, and a split that respects this scores far worse than the random ones "
                f"that choose the number of rounds. If new rows will differ in that way, {advice}.",
                stacklevel=1,
            )
            return


def _suspect_splits(
    data: Dataset, params: ResolvedParams, pilot: Pilot
) -> Iterator[tuple[np.ndarray, str, str]]:
    """Yield a mask of the pilot's rows to hold out, the sign that suggests it, and the remedy."""
    assert data.bins is not None
    schema, sizes = data.bins.schema, data.bins.bin_mapper.bins
    numeric = np.flatnonzero(~schema.categorical)

    def name(column: int) -> str:
        return repr(schema.columns[column].name) if schema.names else f"column {column}"

    dates = [c for c in numeric.tolist() if schema.columns[c].kind == "datetime"]
    dates += [c for c in numeric.tolist() if TIME_NAME.search(str(schema.columns[c].name))]
    if dates:
        _, (times,) = pilot.columns(np.array([dates[0]]), 1)
        latest = times > np.sort(times)[int((1 - HELD) * len(times))]
        yield latest, f"The rows look ordered in time by {name(dates[0])}", BY_TIME
    if _neighbours_are_alike(data, params):
        last = np.arange(pilot.n_rows) >= (1 - HELD) * pilot.n_rows
        sign = "Neighbouring rows are alike, as if grouped or ordered in time"
        yield last, sign, f"{BY_GROUP}, or {BY_TIME}"
    columns, bins = pilot.columns(numeric[sizes[numeric] > FINE_BINS], MOST_FINE)
    if pair := _shared_values(bins):
        groups = bins[pair[0]].astype(np.int64) * BINS + bins[pair[1]]
        sign = f"The rows look grouped by {name(columns[pair[0]])} and {name(columns[pair[1]])}"
        yield draw(0, groups) < HELD * DRAWS, sign, BY_GROUP


def _neighbours_are_alike(data: Dataset, params: ResolvedParams) -> bool:
    """Whether some column changes little from row to row, in a table not sorted by its target."""
    assert data.y is not None
    partition, chance = data._partition, NEIGHBOURS / len(data)
    changes = np.diff(overlapping(partition, data.y[:, 0], 1)[1])
    rises, falls = (partition.communicator.count(own.sum()) for own in (changes > 0, changes < 0))
    if not (rises and falls) or rises + falls < FEW_RUNS:
        return False
    numbers = partition.rows
    leads = is_drawn(numbers, chance) & (numbers < len(data) - 1)
    rows = Sample(partition, np.flatnonzero(leads | is_drawn(numbers - 1, chance)))
    _, bins = Pilot(data, rows, params).columns(np.arange(data.shape[1]), MOST_COLUMNS)
    first = np.flatnonzero(rows.of(leads))
    one, following = bins[:, first].astype(np.int16), bins[:, first + 1]
    near = abs(one - following).sum(axis=1)
    far = abs(one - _shuffled(following))
    varies = far.astype(bool).mean(axis=1) > 0.25  # unlike a rare flag, which may agree by luck
    return bool((varies & (near < STICKY * far.sum(axis=1))).any())


def _shuffled(bins: np.ndarray) -> np.ndarray:
    return bins[:, np.argsort(draw(0, np.arange(bins.shape[1])), kind="stable")]


def _shared_values(bins: np.ndarray) -> tuple[int, int] | None:
    """Find the two columns whose values come in the fewest pairs, if far fewer than by chance."""
    bins = bins[:, :PAIRED_ROWS].astype(np.uint16)
    shuffled = _shuffled(bins)

    def distinct(a: np.ndarray, b: np.ndarray) -> int:
        return 1 + int(np.count_nonzero(np.diff(np.sort(a << 8 | b, kind="stable"))))

    crowding = {
        (a, b): distinct(bins[a], bins[b]) / distinct(bins[a], shuffled[b])
        for a, b in itertools.combinations(range(len(bins)), 2)
    }
    pair = min(crowding, key=crowding.__getitem__, default=None)
    return pair if pair and crowding[pair] < CROWDED else None


def _is_far_worse(pilot: Pilot, steps: Steps, held: np.ndarray, n_columns: int) -> bool:
    """Test on some of the held rows, after fits that have seen the others and that have not."""
    thirds = draw(1, np.arange(len(held))) % 3
    tested, apart = np.flatnonzero(held & (thirds == 0)), np.flatnonzero(~held)
    if min(len(tested), len(apart)) < 30:
        return False
    # As many rows again, so that only the kind of split differs.
    swapped = apart[draw(2, apart) % len(apart) >= held.sum() - len(tested)]
    mixed = np.union1d(swapped, np.flatnonzero(held & (thirds > 0)))
    test, usable = steps.take(tested), np.arange(n_columns)
    constant = test.errors(steps.take(apart).mean()).mean()
    flattered = test.errors(pilot.fit(steps, usable, ROUNDS, RATE, mixed)[tested])
    if flattered.mean() >= constant:
        return False
    honest = test.errors(pilot.fit(steps, usable, ROUNDS, RATE, apart)[tested])
    excess = honest - flattered
    if excess.mean() <= max(LEAST_EVIDENCE * excess.std() / len(tested) ** 0.5, LEAST * constant):
        return False
    lost = excess.mean() / (constant - flattered.mean())
    return honest.mean() > FAR_WORSE * flattered.mean() or lost > MOST_LOST
