"""What the boosting loop and the model ask of a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby, product, zip_longest
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from gbdt_gpu.backends.exchanges import SharedExchanges
from gbdt_gpu.backends.explainer import Explainer
from gbdt_gpu.backends.steps import InOrder, Step, Until
from gbdt_gpu.backends.vector_passes import VectorInputs, VectorPasses
from gbdt_gpu.binning.fitting import fit_bin_mapper
from gbdt_gpu.binning.mapper import BinMapper, padded
from gbdt_gpu.binning.sparse import SparseBins, narrowed
from gbdt_gpu.collectives.partition import RowPartition
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables import Table
from gbdt_gpu.tables.derived import Blocks
from gbdt_gpu.threads import spans
from gbdt_kernels.rules import records
from gbdt_kernels.rules.leaf_reductions import Pass, Search, Tally
from gbdt_kernels.rules.planner import nodes_needed
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.ranking import Queries
from gbdt_kernels.rules.records import ROW_PADDING, Forest, Layout, Rows, Trees

CELLS_PER_TILE = 1 << 20  # about a millisecond of binning on a CPU
DENSIFY_BYTES = 1 << 24  # of sparse bins that are made dense at a time
EXPANSIONS_PER_LEAF = 4  # in growth by waves: room for wrong guesses, of which half is used
LEAST_SLOTS = 4

Made = TypeVar("Made")


class GrowerInputs(NamedTuple):
    """What all the trees of a fit are grown from."""

    X_binned: Array
    rows: Rows
    settings: np.ndarray  # one SETTINGS
    sampling_group_ids: Array  # as in `Tree`
    widest: Layout  # no tree's has more lines
    searched: Array  # the `grad_hess` of `rows`, or a reweighted sample of it


class Grower(ABC):
    """Grows a tree for each output of one table, from the gradients in its `Rows`."""

    trees: Trees
    leaves: Array  # int32 [output, padded row]: each row's leaf in the last trees

    @abstractmethod
    def use(self, layout: Layout) -> None:
        """Set the features of the trees to come."""

    def twins(self) -> Sequence["Grower"]:
        """This grower, and any others of its trees that may `use` other features meanwhile."""
        return [self]

    @abstractmethod
    def growing_one(self, output: int) -> Step:
        """Bind the growth of one output's tree, on whatever features will then be in use."""

    @abstractmethod
    def growing(self) -> list[Step]:
        """Bind the growth of all the trees, on the features that are in use."""

    @abstractmethod
    def adding(self) -> list[Step]:
        """Bind the adding of `trees.values` to the scores."""


class Backend(ABC):
    """A device, for use in a `with` block. `xp` is NumPy or CuPy, and `Array`s are its arrays."""

    name: str
    xp: Any
    counter_copies = 1  # of a `Tally`

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    @abstractmethod
    def upload(self, array: np.ndarray) -> Array:
        """Put an array on the device. On the CPU it is not copied, so do not change it."""

    @abstractmethod
    def download(self, array: Array) -> np.ndarray:
        """Get an array as NumPy's."""

    @abstractmethod
    def bin(self, table: Blocks, rows: slice, bin_mapper: BinMapper) -> Array:
        """Bin some rows of a table, into uint8 [feature, padded row]."""

    def at_hand(self, table: Table) -> Table:
        """The table, or a copy that is quicker for this device to read twice."""
        return table

    def fit_bin_mapper(
        self, table: Table, rows: np.ndarray | None, max_bins: int, however_small: bool = False
    ) -> BinMapper:
        """Choose a table's bin edges from `rows`, or from all of them if it is None.

        A GPU leaves a small table to the host, unless it is to take it `however_small`.
        """
        return fit_bin_mapper(table, rows, max_bins, self.threads)

    def together(self, steps: Sequence[Step]) -> Step:
        """Join steps that do not depend on each other, so that they share the device."""
        joined = [s for s in steps if not isinstance(s, SharedExchanges | InOrder | Until)]
        if talking := [step for step in steps if isinstance(step, SharedExchanges)]:
            jobs = [job for step in talking for job in step.jobs]
            joined.append(SharedExchanges(talking[0].communicator, jobs))
        if chains := [step.steps for step in steps if isinstance(step, InOrder)]:
            stages = [list(filter(None, stage)) for stage in zip_longest(*chains)]
            joined.append(InOrder(list(map(self.together, stages))))
        if loops := [step for step in steps if isinstance(step, Until)]:
            body = self.together([loop.step for loop in loops])
            joined.append(Until(body, lambda: all(loop.is_done() for loop in loops)))
        return joined[0] if len(joined) == 1 else partial(_take_each, joined)

    def in_order(self, steps: Sequence[Step]) -> Step:
        """Join steps that each need the one before. Neighbouring jobs of the device become one."""
        flat = [each for s in steps for each in (s.steps if isinstance(s, InOrder) else [s])]
        joined: list[Step] = []
        for are_jobs, run in groupby(flat, self._is_one_job):
            own = list(run)
            joined += [self._as_one_job(own)] if are_jobs else own
        return joined[0] if len(joined) == 1 else InOrder(joined)

    @abstractmethod
    def _is_one_job(self, step: Step) -> bool:
        """Whether a step is a single run of the device's kernels."""

    @abstractmethod
    def _as_one_job(self, steps: Sequence[Any]) -> Step:
        """Put such runs end to end."""

    @abstractmethod
    def loss_step(self, loss: Callable[..., None], rows: Rows) -> Step:
        """Bind a rule of `gbdt_kernels.rules.losses` to every row."""

    @abstractmethod
    def metric_step(self, metric: Callable[..., Any], rows: Rows) -> tuple[Step, np.ndarray]:
        """Bind the exact sum of a rule of `gbdt_kernels.rules.metrics`.

        Also return the host's words [part, WORDS] that the step fills.
        """

    @abstractmethod
    def sampling_step(
        self, chances: np.ndarray, numbers: Array, grad_hess: Array, searched: Array
    ) -> Step:
        """Bind `gbdt_kernels.rules.gradient_sampling` to every row, with the host's CHANCES."""

    @abstractmethod
    def fetching_step(self, array: Array, places: Array, taken: np.ndarray) -> Step:
        """Bind the copying of some columns of a matrix to the host."""

    @abstractmethod
    def counting_step(
        self, rule: Callable[..., Any], rows: Rows, now: Pass, tally: Tally, tree: np.ndarray
    ) -> Step:
        """Bind a pass of `gbdt_kernels.rules.leaf_reductions`, given the host's one STATE."""

    @abstractmethod
    def digit_step(
        self, now: Pass, tally: Tally, search: Search, tree: np.ndarray, found: Array
    ) -> Step:
        """Bind `choose_digit` to each leaf. `found` may be on the device or on the host."""

    @abstractmethod
    def newton_step(
        self, rows: Rows, now: Pass, tally: Tally, search: Search, tree: np.ndarray,
        found: np.ndarray, steps_left: np.ndarray,
    ) -> Step:  # fmt: skip
        """Bind `move_leaf` to each leaf. The host gets the values and the steps that are left."""

    @abstractmethod
    def ranking_step(self, queries: Queries, scores: Array) -> Step:
        """Bind the ordering of each query's documents by `scores` [row]."""

    @abstractmethod
    def pairs_step(self, pair: Callable[..., Any], queries: Queries) -> Step:
        """Bind a pair rule of `gbdt_kernels.rules.ranking`, to run once after each ranking."""

    @abstractmethod
    def emitting_step(self, queries: Queries, rows: Rows) -> Step:
        """Bind the making of the rows' gradients and hessians from the sums over pairs."""

    @abstractmethod
    def terms_step(
        self, term: Callable[..., int], given: Any, places: int
    ) -> tuple[Step, np.ndarray]:
        """Bind the sum of a rule of `gbdt_kernels.rules.ties`, and give the host's parts of it."""

    @abstractmethod
    def grower(self, inputs: GrowerInputs, partition: RowPartition) -> Grower:
        """Set up the growing of one model's trees."""

    @abstractmethod
    def vector_passes(self, inputs: VectorInputs) -> VectorPasses:
        """Set up what one model's vector leaves need."""

    @abstractmethod
    def predict(self, forest: Any, X_binned: Array, scores: Array) -> None:
        """Add the trees of an uploaded forest to `scores` [output, padded row], in order."""

    @abstractmethod
    def find_leaves(self, forest: Any, X_binned: Array) -> Array:
        """Find each row's leaf in each tree, as int32 [tree, padded row]."""

    @abstractmethod
    def exp(self, values: Array) -> Array:
        """Exponentiate, with the same bits on every device."""

    @abstractmethod
    def elementwise_step(
        self, rule: Callable[..., float], first: Array, second: Array, result: Array
    ) -> Step:
        """Bind the filling of `result` by a rule of `gbdt_kernels.rules.elementwise`."""

    @abstractmethod
    def accumulating_step(self, values: Array) -> Step:
        """Bind the replacing of each LINE of floats by its running sums, added from the left."""

    @abstractmethod
    def explainer(self, model: Model) -> Explainer:
        """Set up this device's side of TreeSHAP."""

    @abstractmethod
    def forest_step(self, forest: Forest, X_binned: Array, scores: Array) -> Step:
        """Bind the adding to `scores` of whatever trees a forest on the host will then hold."""

    def upload_all(self, arrays: Iterable[np.ndarray]) -> list[Array]:
        """Put arrays that only kernels will read on the device."""
        return list(map(self.upload, arrays))

    def kept(self, make: Callable[..., Made], *constants: Any) -> Made:
        """Call a function that uploads `constants`, which live as long as the model.

        A backend that serves one model calls it only once.
        """
        return make(*constants)

    def empty_result(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """Make an array that the user will be given."""
        return self.xp.empty(shape, dtype)

    def upload_forest(self, forest: Forest) -> Any:
        """Put a forest on the device, in the form that `predict` and `find_leaves` take."""
        return Forest(*self.upload_all(forest))

    def add_trees(self, forest: Forest, X_binned: Array, scores: Array) -> None:
        """Add a forest that is on the host to `scores`. Sparse bins are made dense in chunks."""
        if not isinstance(X_binned, SparseBins):
            self.predict(self.upload_forest(forest), X_binned, scores)
            return
        features, forest = narrowed(forest)
        forest = self.upload_forest(forest)
        step = -(-DENSIFY_BYTES // (len(features) * ROW_PADDING)) * ROW_PADDING
        for rows in spans(scores.shape[1], step):
            dense = X_binned.dense(features, rows.start, rows.stop - rows.start, self.threads)
            part = scores[:, rows].copy()
            self.predict(forest, self.upload(dense), part)
            scores[:, rows] = part

    def starting_scores(self, base: np.ndarray, offset: np.ndarray | None, width: int) -> Array:
        """Make scores [output, padded row] from base scores and an offset [row, output]."""
        scores = self.xp.empty((len(base), width), np.float64)
        scores[...] = self.kept(self.upload, base)[:, None]
        if offset is not None:
            scores[:, : len(offset)] += self.upload(offset.T)
        return scores

    def take_rows(self, X_binned: Array, rows: np.ndarray) -> Array:
        """Copy some rows' bins, and pad them."""
        if isinstance(X_binned, SparseBins):
            return X_binned.take(rows)
        return self.xp.take(X_binned, self._padded_index(rows), axis=1)

    def share_rows(self, X_binned: Array, rows: np.ndarray) -> Array:
        """As `take_rows`, but the result may refer to the table, and so keep it alive."""
        return self.take_rows(X_binned, rows)

    def with_features(self, X_binned: Array, more: np.ndarray) -> Array:
        """Dense bins, followed by `more` [feature, padded row] from the host."""
        return self.xp.concatenate([X_binned, self.upload(more)])

    def _padded_index(self, rows: np.ndarray) -> Array:
        index = np.zeros(padded(len(rows)), np.int32)
        index[: len(rows)] = rows
        return self.upload(index)


def tiles(rows: slice, features: int, most_columns: int) -> tuple[list[tuple[slice, slice]], int]:
    """Cut a table into (rows, columns) pieces to bin. Return them, and the most cells in one."""
    width = min(features, most_columns)
    height = min(rows.stop - rows.start, CELLS_PER_TILE // width)
    tops = range(rows.start, rows.stop, height)
    row_spans = [slice(top, min(top + height, rows.stop)) for top in tops]
    return list(product(row_spans, spans(features, width))), width * height


def tree_shapes(max_leaves: int, expansions: int) -> dict[str, tuple[tuple[int, ...], Any]]:
    """The shape and type of each array of a `Tree` that growth writes."""
    nodes, leaves = (nodes_needed(expansions),), (max_leaves,)
    return {
        "state": ((1,), records.STATE),
        "nodes": (nodes, records.NODE),
        "found": (nodes, records.SPLIT),
        "queue": (leaves, np.int64),
        "leaf_nodes": (leaves, np.int32),
        "split_nodes": (leaves, np.int32),
        "splits": (leaves, records.SPLIT),
        "leaves": (leaves, records.LEAF),
        "leaf_sums": ((max_leaves, 3), np.int64),
    }


def divide_pool(slots: int, expansions: int, tasks: int) -> tuple[int, int, int]:
    """Divide the histogram slots for growth by waves.

    Return the slots in all, those kept for subtraction, and the most tasks in a wave.
    """
    if slots >= expansions:
        return expansions, expansions, tasks
    slots = max(slots, LEAST_SLOTS)
    tasks = min(tasks, slots // 4)
    return slots, slots - 2 * tasks, tasks


def host_trees(outputs: int, max_leaves: int) -> Trees:
    """Make room for a round's trees."""
    by_leaf = outputs, max_leaves
    return Trees(
        np.zeros(outputs, records.STATE), np.zeros(by_leaf, records.SPLIT),
        np.zeros(by_leaf, records.LEAF), np.zeros((*by_leaf, 3), np.int64), np.zeros(by_leaf),
    )  # fmt: skip


def _take_each(steps: Sequence[Step]) -> None:
    for step in steps:
        step()
