"""Rows grouped into queries, and what their labels are worth."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.cpu.backend import exp, log
from gbdt_gpu.collectives.groups import distinct
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.tables.labels import require
from gbdt_kernels.rules.draws import draw
from gbdt_kernels.rules.ranking import PLACE_PADDING, WEIGHT_BITS, Queries

MAX_LABEL = 1000  # 2 ** label must be a float64
MOST_BITS = 40


def label_gains(labels: np.ndarray, table: Sequence[float] | None) -> np.ndarray:
    """Check relevance labels, and give each its gain: from `table`, or 2 ** label - 1."""
    if table is not None:
        known = (labels >= 0) & (labels < len(table)) & (labels % 1 == 0)
        require(known, labels, "y", f"an integer from 0 to {len(table) - 1}, as label_gain has")
        return np.asarray(table, np.float64)[labels.astype(np.intp)]
    valid = (labels >= 0) & (labels <= MAX_LABEL)
    require(valid, labels, "y", f"a relevance from 0 to {MAX_LABEL}")
    whole = np.floor(labels)
    return np.ldexp(exp((labels - whole) * log(2.0)), whole.astype(np.int32)) - 1


class QueryGroups:
    """This process's rows by query. A row's *place* is by query, then as its ties are broken."""

    def __init__(self, labels: Labels, tie_keys: np.ndarray | None = None) -> None:
        """Ties go by the rows' 32-bit `tie_keys`, or else by the order given."""
        assert labels.queries is not None
        self._source, self.communicator = labels, labels.communicator
        self.labels = labels.targets[0]
        self._numbers, queries = distinct(labels.queries)  # among every worker's queries, and here
        self.query_of_row, self.sizes = queries, np.bincount(queries)
        self.longest = int(self.communicator.max(self.sizes))
        self.starts = np.concatenate([[0], np.cumsum(self.sizes)])
        order = queries if tie_keys is None else queries << 32 | tie_keys
        self.rows = np.argsort(order, kind="stable")
        self.query_of = queries[self.rows]
        self.ranks = np.arange(len(self.rows)) - self.starts[self.query_of]
        self.discounts = log(2.0) / log(np.arange(self.longest + PLACE_PADDING) + 2.0)
        self.weights = np.ones(len(self.sizes))
        if labels.weights is not None:
            self.weights = labels.weights[self.rows[self.starts[:-1]]]
            differs = labels.weights != self.weights[queries]
            if differing := self.communicator.count(differs.sum()):
                raise ValueError(
                    "sample_weight must be the same for the rows of a query, or 0 to leave a row "
                    f"out, but it differs for {differing} of the rows."
                )

    @cached_property
    def grades(self) -> np.ndarray:
        """Small integers in the order of the labels."""
        return np.searchsorted(np.unique(self.labels), self.labels)

    def shuffled(self) -> "QueryGroups":
        """The same queries, with their labels in a random order that owes nothing to the rows'."""
        tie_keys = np.empty(len(self.rows), np.int64)
        draws = draw(draw(0, self._numbers[self.query_of]), self.ranks)
        tie_keys[np.lexsort((self.grades, self.query_of_row))] = draws
        return QueryGroups(self._source, tie_keys)

    def cut_discounts(self, depth: int | None) -> np.ndarray:
        """DCG's discount at each place, with 0 past the first `depth` of a query."""
        return np.where(self.ranks < (depth or len(self.ranks)), self.discounts[self.ranks], 0.0)

    def shares_of_ideal(
        self, gains: np.ndarray, depth: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's gain over its query's best DCG, and which queries have nothing to gain."""
        best_first = np.argsort(self.query_of_row * (self.grades.max(initial=0) + 1) - self.grades)
        ideal = np.bincount(self.query_of, gains[best_first] * self.cut_discounts(depth))
        return gains / np.where(ideal > 0, ideal, 1.0)[self.query_of_row], ideal == 0

    def to_device(
        self,
        backend: Backend,
        gains: np.ndarray,
        depth: int | None = None,
        normalize: bool = False,
        equal_pairs: bool = False,
    ) -> Queries:
        """Upload the queries, with room to rank them."""
        xp, longest, places = backend.xp, self.longest, len(self.rows) + PLACE_PADDING
        depth = min(depth or longest, longest)
        return Queries(
            starts=backend.upload(self.starts.astype(np.int32)),
            query_of=backend.upload(self.query_of.astype(np.int32)),
            rows=backend.upload(self.rows.astype(np.int32)),
            gains=backend.upload(gains.astype(np.float32)),
            discounts=backend.upload(self.discounts.astype(np.float32)),
            ranked=xp.zeros(len(self.rows), np.int32),
            ranked_scores=xp.zeros(places),
            ranked_gains=xp.zeros(places, np.float32),
            sums=xp.zeros((2, len(self.rows)), np.int64),
            totals=xp.zeros(len(self.sizes), np.int64),
            depth=depth,
            bits=min(MOST_BITS, 62 - WEIGHT_BITS - (longest * depth).bit_length()),
            normalize=int(normalize),
            equal_pairs=int(equal_pairs),
        )
