"""What TreeSHAP asks of a device, and the layout of a model that both devices read."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np
import scipy.special

from gbdt_gpu.backends import host_memory
from gbdt_gpu.model.ensemble import Model, tree_runs
from gbdt_gpu.tables.derived import Derived, Formula
from gbdt_kernels.cpu.paths import SUBTREE, tabulate_chances, trace_paths
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.shap import PATH_NODE, Paths

# Each *run* of trees is summed apart and then added in turn, so that a GPU can give it a thread.
MOST_RUNS = 256
RESULTS_PER_VALUE = 2  # of a row, for each leaf value in a run; so adding a run costs little

# Laying a model out takes longer than explaining a few rows, so it is kept while the model lives.
_layouts = WeakKeyDictionary[Model, tuple[Paths, np.ndarray, list[np.ndarray]]]()


class Uploader(Protocol):
    """The part of a `Backend` that puts arrays on its device."""

    xp: Any

    def upload_all(self, arrays: Iterable[np.ndarray]) -> list[Array]: ...

    def kept(self, make: Callable[..., Any], *constants: Any) -> Any: ...


class Explainer(ABC):
    """Shapley values of a model's players; see `_player_numbers`."""

    rows_together: int  # results are computed for a multiple of this many rows
    chunk_factor = 1  # how many of prediction's chunks it takes at once

    def __init__(self, backend: Uploader, model: Model) -> None:
        if model not in _layouts:
            _layouts[model] = *_lay_out(model), [_runs(model, each) for each in (False, True)]
        paths, self.biases, self._runs = _layouts[model]
        self._xp, self._players = backend.xp, int(_player_numbers(model).max()) + 1
        self._paths = Paths(*backend.kept(backend.upload_all, paths))
        slots = int(paths.nodes["slot"].max(initial=0)) + 1
        self._scratch_heights = slots * int(paths.points.max(initial=1)), slots

    def explain(self, X_binned: Array, count: int, interactions: bool) -> tuple[Array, Array]:
        """The values [output, player, row] of the first rows, and [output, player, player, row].

        The latter is empty without `interactions`. Its entries (i, j) and (j, i) add up to the
        whole interaction of two players.
        """
        outputs, players = len(self.biases), self._players
        rows = count + -count % self.rows_together
        if self._xp is np:
            size = 8 * outputs * rows * players ** (1 + interactions)
            host_memory.require("Explaining", size, "Use a model of fewer columns.")
        values = self._xp.zeros((outputs, players, rows))
        pairs = self._xp.zeros((outputs if interactions else 0, players, players, rows))
        self._add(X_binned, self._runs[interactions], values, pairs)
        return values[..., :count], pairs[..., :count]

    @abstractmethod
    def _add(self, X_binned: Array, runs: np.ndarray, values: Array, pairs: Array) -> None:
        """Add each of the `_runs` in turn."""


def players_of(model: Model) -> list[Derived]:
    """A feature for each player after the user's columns, whose amount its columns will share."""
    numbers = _player_numbers(model).tolist()
    firsts = dict(zip(numbers[::-1], range(len(numbers))[::-1], strict=True))
    return [model.derivation(firsts[n]) for n in range(len(model.schema.columns), len(firsts))]


def _player_numbers(model: Model) -> np.ndarray:
    """Each feature's player. All that is made of one column is that column's.

    Each pair of categorical columns is one more player, as is each formula of several columns.
    """
    width = len(model.schema.columns)
    numbers, joint = np.arange(len(model.bin_mapper)), []
    numbers[width:] = [each.columns[0] for each in model.derived]
    for feature, each in model.derived_in_use.items():
        if len(each.columns) > 1:
            player = each if isinstance(each, Formula) else each.columns
            joint += [player] * (player not in joint)
            numbers[feature] = width + joint.index(player)
    return numbers


def work_before(model: Model) -> np.ndarray:
    """The work of the trees before each, which follows the number of their leaves' values."""
    return model.first_values - np.arange(len(model.first_values))


def _runs(model: Model, interactions: bool) -> np.ndarray:
    """The first tree of each run, and one past the last."""
    results = model.n_outputs * (int(_player_numbers(model).max()) + 1) ** (1 + interactions)
    before = work_before(model)
    runs = tree_runs(before, max(results // RESULTS_PER_VALUE, before[-1] // MOST_RUNS))
    return np.array([0, *(last for _, last in runs)])


def _lay_out(model: Model) -> tuple[Paths, np.ndarray]:
    """The paths, and each output's mean score over the training rows."""
    forest, players = model.forest, _player_numbers(model)
    covers = model.leaf_counts if model.leaf_counts.any() else model.leaf_hessians
    sizes = np.diff(forest.first_split)
    subtrees = np.zeros(sizes.max(initial=0) + 1, SUBTREE)
    nodes = np.zeros(2 * len(forest.splits) + len(sizes), PATH_NODE)
    steps = np.zeros(2 * len(forest.splits), np.int64)
    points, means = np.zeros(len(sizes), np.int64), np.zeros(model.n_outputs)
    trace_paths(forest, covers.astype(np.float64), players, subtrees, nodes, steps, points, means)

    places, stretches, weights = np.zeros((3, *[points.max(initial=0) + 1] * 2))
    for count in np.unique(points[points > 0]).tolist():
        t, weight = _gauss_legendre(count)
        stretch = 1 / (t * (1 - t))
        places[count, :count], stretches[count, :count] = t, stretch
        weights[count, :count] = weight * stretch
    by_node = np.concatenate([np.repeat(points, 2 * sizes), points])
    chances = np.empty(by_node.sum())
    tabulate_chances(nodes, by_node, places, chances)
    values = np.append(np.ones(model.n_outputs), forest.values)
    trees = forest.splits, forest.first_split, forest.outputs, values
    return Paths(
        *trees, nodes, steps, points, chances, stretches, weights
    ), model.base_scores + means


@functools.cache
def _gauss_legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights on [0, 1]. LAPACK's last bits vary, so they are found again by Newton."""
    polynomial = np.polynomial.Legendre.basis(count)
    slope, x = polynomial.deriv(), scipy.special.roots_legendre(count)[0].round(9)
    for _ in range(3):
        x = x - polynomial(x) / slope(x)
    return (1 + x) / 2, 1 / ((1 - x) * (1 + x) * slope(x) ** 2)
