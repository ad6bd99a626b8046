"""Target statistics for columns with many categories, and for useful pairs of them.

A category's encoding is the smoothed Newton step of its rows from the starting score, so it suits
every loss, weight and offset. As in CatBoost, the training rows are put in a random order, and each
sees only those before it. Neither its own target nor those of its group enter its encoding, and a
category that it is the first to have gets 0, as an unseen one will.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from gbdt_gpu.collectives.communicator import ALONE, Communicator
from gbdt_gpu.collectives.groups import Groups, distinct, run_starts
from gbdt_gpu.collectives.routes import Route
from gbdt_gpu.collectives.statistics import exact_sum, in_units
from gbdt_gpu.dataset.dataset import Dataset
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


class _Output(NamedTuple):
    """One output's gradients and hessians. They are summed as integers."""

    g: np.ndarray
    h: np.ndarray
    integers: tuple[np.ndarray, np.ndarray]
    totals: np.ndarray  # of those
    earlier: np.ndarray  # their sums on the workers before this one
    unit: float  # of a step in the integers
    smoothing: float  # likewise

    @classmethod
    def of(cls, communicator: Communicator, g: np.ndarray, h: np.ndarray) -> "_Output":
        (whole_g, g_scale), (whole_h, h_scale) = (in_units(communicator, own) for own in (g, h))
        own = np.array([whole_g.sum(), whole_h.sum()])
        totals, earlier = communicator.allreduce(own), communicator.exscan(own)
        smoothing = SMOOTHING * totals[1] / communicator.count(len(h)) or h_scale
        return cls(g, h, (whole_g, whole_h), totals, earlier, h_scale / g_scale, smoothing)


class _Encoder:
    """Computes ordered target statistics, on the rows in their random order.

    On a cluster, each worker has a stretch of that order, with whole groups.
    """

    def __init__(
        self, data: Dataset, group_ids: np.ndarray, seed: int, g: np.ndarray, h: np.ndarray
    ) -> None:
        assert data.bins is not None
        self._communicator = communicator = data._partition.communicator
        draws = draw(draw(seed, ORDER_DRAWS), group_ids)
        order = draws << 31 | data._partition.rows
        self._route = route = Route(communicator, draws * communicator.size >> 32, order)
        self._schema, draws = data.bins.schema, route.send(draws)
        self._codes = {column: route.send(own) for column, own in data.bins.codes.items()}
        bounds = np.append(run_starts(draws), len(draws))
        self._stops = bounds[1:]
        self._group_ids = np.arange(len(self._stops)).repeat(np.diff(bounds))
        outputs = heaviest_outputs(h, communicator)
        self._labels = [*labels_by_output(ENCODING, h, communicator), "count"]
        self._outputs = [_Output.of(communicator, *map(route.send, (g[k], h[k]))) for k in outputs]

    def _categories(self, columns: tuple[int, ...]) -> Groups:
        codes = [self._codes[column] for column in columns]
        return Groups(self._communicator, category_keys(self._schema, columns, codes))

    def steps(self, *columns: int) -> np.ndarray:
        """The ordered statistics [output, row] of a column or a pair."""
        categories = self._categories(columns)
        steps = np.empty((len(self._outputs), len(self._group_ids)))
        for output, own in zip(self._outputs, steps, strict=True):
            earlier = np.column_stack([categories.earlier(each) for each in output.integers])
            sums = np.vstack([earlier, output.earlier])
            arrays = categories.of_items, *output.integers, self._stops
            running_steps(*arrays, output.smoothing, sums, own)
            own *= output.unit
        return steps

    def features(self, columns: tuple[int, ...], steps: np.ndarray) -> LearnedFeatures:
        """Make a target statistic for each output, and a count. Trees are to see the `steps`."""
        categories, joined, tables = self._categories(columns), self._communicator.concatenate, []
        for output in self._outputs:
            g, h = (joined(categories.owned_sums(own)) for own in output.integers)
            mean = output.totals[0] / (output.totals[1] or 1.0)
            tables.append((h * mean - g) / (h + output.smoothing) * output.unit)
        keys, sizes = joined(categories.owned_keys), categories.owned_sizes().astype(np.float64)
        # A new row is not among those counted, so a training row does not count its own group.
        counts, own = categories.by_item(sizes), 1
        if len(self._stops) < len(counts):
            _, together = distinct(categories.of_items * len(self._stops) + self._group_ids)
            own = np.bincount(together)[together]
        labelled = zip((*tables, joined(sizes)), self._labels, strict=True)
        derived = (CategoryLookup(columns, keys, table, 0.0, label) for table, label in labelled)
        return LearnedFeatures(tuple(derived), tuple(map(self._route.back, [*steps, counts - own])))

    def evidence(self, steps: np.ndarray, known: list[np.ndarray]) -> float:
        """Score how well `steps` predict the gradients beyond `known`, in standard errors."""
        best, total = 0.0, functools.partial(exact_sum, self._communicator)
        for k, (g, h, *_) in enumerate(self._outputs):
            basis: list[np.ndarray] = []
            for column in (np.ones(len(g)), *(each[k] for each in known), steps[k]):
                left = whole = total(column * column * h)
                for earlier in basis:
                    column = column - earlier * total(column * earlier * h)
                if basis:
                    left = total(column * column * h)
                basis.append(column / np.sqrt(left) if left > 1e-12 * whole else 0 * column)
            by_group = np.bincount(self._group_ids, -g * basis[-1])
            best = max(best, total(by_group) / (np.sqrt(total(by_group * by_group)) or np.inf))
        return best


def heaviest_outputs(h: np.ndarray, communicator: Communicator = ALONE) -> np.ndarray:
    """The outputs that features are derived for, given the hessians [output, row]."""
    if len(h) <= MOST_OUTPUTS:
        return np.arange(len(h))
    return np.sort(np.argsort(-exact_sum(communicator, h), kind="stable")[:MOST_OUTPUTS])


def labels_by_output(label: str, h: np.ndarray, communicator: Communicator = ALONE) -> list[str]:
    """A label for each of the `heaviest_outputs`, with its number if the model has several."""
    return [label] if len(h) == 1 else [f"{label}_{k}" for k in heaviest_outputs(h, communicator)]


def large_columns(schema: Schema) -> list[int]:
    """The columns with enough categories to be worth encoding."""
    categorical = np.flatnonzero(schema.categorical).tolist()
    return [c for c in categorical if len(schema.columns[c].categories) >= LEAST_CATEGORIES]


def learn_encodings(
    data: Dataset, group_ids: np.ndarray, seed: int, g: np.ndarray, h: np.ndarray
) -> LearnedFeatures:
    """Encode the large categorical columns, and the pairs of columns, that predict the target.

    The rows of a group do not see each other. `g` and `h` are the gradients and hessians
    [output, row] at the starting scores.
    """
    assert data.bins is not None
    schema, encoder = data.bins.schema, _Encoder(data, group_ids, seed, g, h)
    categorical, large = np.flatnonzero(schema.categorical).tolist(), large_columns(schema)
    sizes = {column: len(schema.columns[column].categories) for column in categorical}
    singles = {column: encoder.steps(column) for column in categorical}
    strength = {column: encoder.evidence(singles[column], []) for column in categorical}
    useful = [column for column in large if strength[column] >= LEAST_EVIDENCE]
    pairs: list[tuple[float, tuple[int, ...], np.ndarray]] = []
    strongest = sorted(sizes, key=lambda column: (-strength[column], -sizes[column]))[:MOST_PAIRED]
    for a, b in itertools.combinations(sorted(strongest), 2):
        if a not in large and b not in large:
            continue
        steps = encoder.steps(a, b)
        evidence = encoder.evidence(steps, [singles[a], singles[b]])
        # Trees find the pairs of columns that they can see, unless only the pair has any signal.
        hidden = a in useful and b in useful and max(sizes[a], sizes[b]) >= BINS
        if hidden or evidence >= LEAST_EVIDENCE + max(strength[a], strength[b]):
            pairs = sorted([*pairs, (evidence, (a, b), steps)], key=lambda x: -x[0])[:MOST_PAIRS]

    chosen = [encoder.features((column,), singles[column]) for column in useful]
    chosen += [encoder.features(columns, steps) for _, columns, steps in pairs]
    unusable = tuple(column for column in large if sizes[column] > MOST_NATIVE)
    return LearnedFeatures.joined(*chosen, LearnedFeatures(unusable=unusable))
