"""Growing trees on a GPU. The host launches whole rounds, and waits about once a tree."""

import cupy
import numpy as np

from gbdt_gpu.backends.base import (
    EXPANSIONS_A_LEAF,
    Grower,
    Grown,
    Problem,
    divide_pool,
    finished,
    tree_shapes,
)
from gbdt_kernels.cuda.card import Bundle, Card, Launch, free_bytes, upload
from gbdt_kernels.cuda.growth import CONTROL, LEFT_FILL, LINE, MAX_TASKS, SCAN_THREADS, Growth
from gbdt_kernels.cuda.signatures import Kernel
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import BINS, BLOCK, CANDIDATE, Layout, Tree

BLOCK_SHARED_BYTES = BINS * LINE * 4  # four blocks fill the 32 banks; Turing has room for two
MAX_MEASURED = 1 << 23  # rows whose exponents one block can add up in 32 bits
REPORT = ("state", "splits", "leaves", "leaf_sums")


class CudaGrower(Grower):
    def __init__(self, card: Card, problem: Problem, pool_bytes: int) -> None:
        columns, rows, settings, units, widest = problem
        self._card, self._rows = card, rows
        n_rows, max_leaves = int(settings[0].rows), int(settings[0].max_leaves)
        blocks, slot_cells = len(widest.first_line) - 1, int(widest.first_line[-1]) * LINE
        groups, expansions = self._hold_bins(problem), EXPANSIONS_A_LEAF * max_leaves
        self._spread = cupy.zeros((2, 3), np.int64)
        self._values = cupy.empty(max_leaves)
        self.leaves = cupy.zeros(columns.shape[1], np.int32)
        entries = cupy.empty(2 * n_rows, np.int64)
        tasks = min(MAX_TASKS, card.threads, max_leaves)
        slots = self._pool_bytes(pool_bytes) // (8 * slot_cells)
        slots, kept, tasks = divide_pool(slots, expansions, tasks)

        shapes = tree_shapes(max_leaves, expansions)
        self._report = Bundle({"control": ((1,), CONTROL), **{n: shapes.pop(n) for n in REPORT}})
        views = {**self._report.views, **Bundle(shapes).views}
        control = views.pop("control")
        categorical = self._most_categorical(problem)
        self._layout = Bundle(
            {
                **{name: (array.shape, array.dtype) for name, array in widest._asdict().items()},
                "candidate_columns": (widest.features.shape, np.int32),
                "categorical_positions": ((categorical,), np.int32),
            }
        )
        self._growth = Growth(
            tree=Tree(upload(settings), units, **views),
            layout=Layout(*(self._layout.views[name] for name in Layout._fields)),
            control=control,
            tasks=cupy.zeros((4, tasks), np.int32),
            chunk_ends=cupy.zeros(2 * tasks, np.int32),
            best_keys=cupy.zeros(2 * tasks, np.int64),
            candidates=Bundle({"": ((2 * tasks, blocks + categorical), CANDIDATE)}).views[""],
            candidate_columns=self._layout.views["candidate_columns"],
            expanded=cupy.zeros(expansions, np.int32),
            reaches=cupy.zeros(2 * expansions, np.int32),
            entries=entries,
            pool=cupy.empty((slots, slot_cells), np.int64),
            kept_slots=kept,
            groups=groups,
            blocks=card.blocks,
        )
        self._capture(categorical > 0)
        self._usual_rounds, self._n_rows = 1, n_rows

    def _pool_bytes(self, allowed: int) -> int:
        """Another process may have taken memory since the fit was planned."""
        return min(allowed, free_bytes(self._card.ordinal) // 2)

    def _hold_bins(self, problem: Problem) -> int:
        """Make room for the words, and return how many groups of features are summed apart."""
        group_blocks = 4 if self._card.shared_bytes >= 4 * BLOCK_SHARED_BYTES else 2
        groups = -(-(len(problem.widest.first_line) - 1) // group_blocks)
        self._columns = problem.columns
        self._words = cupy.empty((groups, int(problem.settings[0].rows), group_blocks), np.int64)
        return groups

    def _most_categorical(self, problem: Problem) -> int:
        """A draw of features may hold more categorical ones than the widest layout does."""
        widest = problem.widest
        draws = len(widest.positions) > problem.settings[0].tree_features
        return len(widest.features) if draws else int(widest.categorical.sum())

    def _histogram_steps(self) -> list[Launch]:
        _, n_rows, group_blocks = self._words.shape
        kernel = Kernel("histogram.sum_histograms", group_blocks)
        arguments = self._growth, self._rows.pairs, self._words.reshape(-1), n_rows
        return [self._card.prepare(kernel, *arguments, shared=group_blocks * BLOCK_SHARED_BYTES)]

    def _arrange_bins(self) -> None:
        features = self._growth.layout.features
        self._card.run(Kernel("binning.pack_words"), self._columns, features, self._words)

    def _capture(self, categorical: bool) -> None:
        card = self._card
        growth = self._growth
        pairs = self._rows.pairs
        one = {"blocks": 1, "threads": 1}
        self._sampling = [
            card.prepare(Kernel("opening.choose_precision"), growth, self._spread, **one),
            card.prepare(Kernel("opening.fill_entries"), growth, pairs),
        ]
        planting = card.prepare(Kernel("plan.plant_root"), growth, growth.tasks[LEFT_FILL], **one)
        partition = card.prepare(Kernel("partition.partition"), growth, self._columns)
        self._summing = [partition, *self._histogram_steps()]
        self._scanning = [card.prepare(Kernel("scan.scan_numbers"), growth, threads=SCAN_THREADS)]
        if categorical:
            positions = self._layout.views["categorical_positions"]
            self._scanning.append(
                card.prepare(Kernel("scan.scan_categories"), growth, positions, threads=BINS)
            )
        self._scanning.append(card.prepare(Kernel("plan.plan"), growth, blocks=1))
        self._open = card.graph([*self._sampling, planting])
        self._round = card.graph([*self._summing, *self._scanning])
        close = card.prepare(Kernel("leaves.sum_leaves"), growth, self._columns, pairs, self.leaves)
        self._close = card.graph([close])

    def use(self, layout: Layout) -> None:
        host = self._layout.host
        for name, array in layout._asdict().items():
            host[name][...] = array
        positions, blocks = np.flatnonzero(layout.categorical), len(layout.first_line) - 1
        host["categorical_positions"][:] = -1
        host["categorical_positions"][: len(positions)] = positions
        host["candidate_columns"][:] = np.arange(len(layout.features)) // BLOCK
        host["candidate_columns"][positions] = blocks + np.arange(len(positions))
        self._layout.send()
        self._arrange_bins()

    def _measure_spread(self, output: int, seed: int, anchors: Array) -> None:
        pairs, state = self._rows.pairs, self._growth.tree.state
        blocks = max(self._card.blocks, pairs.shape[1] // MAX_MEASURED + 2)
        measure = Kernel("opening.measure_spread")
        self._card.run(measure, pairs, anchors, self._spread, state, output, seed, blocks=blocks)

    def grow(self, output: int, seed: int) -> Grown:
        report = self._report.host
        self._measure_spread(output, seed, self._rows.pairs[output, : self._n_rows])
        self._open()
        # A round with nothing to do costs less than a wait, so run as many as trees have needed.
        rounds = self._usual_rounds
        while True:
            for _ in range(rounds):
                self._round()
            self._close()
            self._report.fetch()
            if not report["control"][0].tasks:
                break
            rounds = 2
        self._usual_rounds = max(int(report["control"][0].rounds), self._usual_rounds - 1)
        return finished(*(report[name] for name in REPORT))

    def add(self, output: int, values: np.ndarray) -> None:
        self._values[: len(values)].set(values)
        self._card.run(
            Kernel("leaves.add_values"), self._values, self.leaves, self._rows.scores[output]
        )
