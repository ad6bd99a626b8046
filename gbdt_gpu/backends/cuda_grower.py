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
from gbdt_kernels.cuda.card import Bundle, Card, free_bytes, upload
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
        self._card, self._columns, self._rows = card, columns, rows
        n_rows, max_leaves = int(settings[0].rows), int(settings[0].max_leaves)
        blocks, slot_cells = len(widest.first_line) - 1, int(widest.first_line[-1]) * LINE
        group_blocks = 4 if card.shared_bytes >= 4 * BLOCK_SHARED_BYTES else 2
        groups, expansions = -(-blocks // group_blocks), EXPANSIONS_A_LEAF * max_leaves
        self._words = cupy.empty((groups, n_rows, group_blocks), np.int64)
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
        # A draw of features may hold more categorical ones than the widest layout does.
        draws = len(widest.positions) > settings[0].tree_features
        categorical = len(widest.features) if draws else int(widest.categorical.sum())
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
        self._capture(group_blocks, categorical > 0)
        self._usual_rounds, self._n_rows = 1, n_rows

    def _pool_bytes(self, allowed: int) -> int:
        """Another process may have taken memory since the fit was planned."""
        return min(allowed, free_bytes(self._card.ordinal) // 2)

    def _capture(self, group_blocks: int, categorical: bool) -> None:
        card = self._card
        growth = self._growth
        pairs = self._rows.pairs
        one = {"blocks": 1, "threads": 1}
        self._sampling = [
            card.prepare(Kernel("opening.choose_precision"), growth, self._spread, **one),
            card.prepare(Kernel("opening.fill_entries"), growth, pairs),
        ]
        planting = card.prepare(Kernel("plan.plant_root"), growth, growth.tasks[LEFT_FILL], **one)
        histogram, words = Kernel("histogram.sum_histograms", group_blocks), self._words
        self._summing = [
            card.prepare(Kernel("partition.partition"), growth, self._columns),
            card.prepare(
                histogram, growth, pairs, words.reshape(-1), words.shape[1],
                shared=group_blocks * BLOCK_SHARED_BYTES,
            ),
        ]  # fmt: skip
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
        features = self._growth.layout.features
        self._card.run(Kernel("binning.pack_words"), self._columns, features, self._words)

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
