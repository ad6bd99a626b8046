"""One model's side of growth on a GPU: its table, and the binding of each tree's launches."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import cupy
import numpy as np

from gbdt_gpu.backends.base import (
    EXPANSIONS_PER_LEAF,
    Grower,
    GrowerInputs,
    Step,
    divide_pool,
    host_trees,
    tree_shapes,
)
from gbdt_gpu.backends.cuda.batch import BoundTree, Place, TreeJob, TreeJobs, WorkSpace
from gbdt_gpu.backends.cuda.jobs import Job, Jobs
from gbdt_kernels.cuda.device import Bundle, Device, Launch, Shapes, bundled_bytes, upload
from gbdt_kernels.cuda.growth import (
    FULL_BLOCK,
    LINE,
    MAX_TASKS,
    PARTITION_THREADS,
    ROWS_PER_THREAD,
    SCAN_THREADS,
    SEARCH,
    TASK,
    WIDEST_SMALL_ROWS,
    Growth,
)
from gbdt_kernels.cuda.signatures import Kernel
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import BINS, BLOCK, CANDIDATE, Layout, Rows, Tree

BLOCK_SHARED_BYTES = BINS * LINE * 4  # four blocks fill the 32 banks; Turing has room for two
MAX_MEASURED = 1 << 23  # rows whose exponents one block can add up in 32 bits
CLOSING_THREADS = FULL_BLOCK // 2
TWIN_BYTES = 64 << 20  # of one model's further words; a longer table fills the GPU with one tree
REPORT = ("splits", "leaves", "leaf_sums")  # with the state, what the host keeps of a tree


class CudaGrower(Grower):
    """Holds a model's bins and leaves on the GPU. Its trees grow in the shared work space."""

    small_rows = 1024  # see `Growth`

    def __init__(self, space: WorkSpace, inputs: GrowerInputs) -> None:
        self._space, self._device = space, space.device
        self._rows, self._searched, settings = inputs.rows, inputs.searched, inputs.settings[0]
        self._n_rows, self._max_leaves = int(settings.rows), int(settings.max_leaves)
        self._all_rows = int(settings.all_rows)
        self._constants = upload(inputs.settings), inputs.sampling_group_ids
        self.leaves = cupy.zeros(inputs.rows.scores.shape, np.int32)
        self.trees = host_trees(len(self.leaves), self._max_leaves)
        self.trees.state["output"] = range(len(self.leaves))
        self._groups, widest = self._hold_bins(inputs), inputs.widest
        arrays = widest._asdict() | {"candidate_of": widest.positions}
        self._layout = Bundle({name: (a.shape, a.dtype) for name, a in arrays.items()})
        self._shapes = self._plan_memory(widest)

    def _plan_memory(self, widest: Layout) -> Shapes:
        """Lay out one tree's work space, with as large a pool of histograms as fits."""
        (slot_cells, candidates), max_leaves = self._histogram_size(widest), self._max_leaves
        expansions, slots = EXPANSIONS_PER_LEAF * max_leaves, self._pool_bytes() // (8 * slot_cells)
        # Each slot passes down to larger children, and ends at a large node that no other reaches.
        least_large = min(self.small_rows, WIDEST_SMALL_ROWS) + 1
        needed = min(expansions, self._all_rows // least_large + 1)
        slots, self._kept_slots, tasks = divide_pool(slots, needed, min(MAX_TASKS, max_leaves))
        tree = tree_shapes(max_leaves, expansions)
        return {
            **{name: shape for name, shape in tree.items() if name not in ("state", *REPORT)},
            "tasks": ((tasks,), TASK),
            "tile_ends": ((tasks,), np.int32),
            "fills": ((tasks,), np.int64),
            "searches": ((2 * tasks,), SEARCH),
            "chunk_ends": ((2 * tasks,), np.int32),
            "cleared": ((2 * tasks,), np.int32),
            "best_keys": ((2 * tasks,), np.int64),
            "candidates": ((2 * tasks, candidates), CANDIDATE),
            "order_keys": ((2, max_leaves), np.int64),
            "order_nodes": ((2, max_leaves), np.int32),
            "arrivals": ((max_leaves,), np.int32),
            "entries": ((2 * self._n_rows,), np.int64),
            "hessian": ((1,), np.int64),
            "pool": ((slots, slot_cells), np.int64),
        }

    def _histogram_size(self, widest: Layout) -> tuple[int, int]:
        """The int64s in a slot of the pool, and the candidates that a scan of it offers."""
        return int(widest.first_line[-1]) * LINE, len(widest.first_line) - 1

    def _candidate_of(self, layout: Layout) -> np.ndarray:
        """See `Growth`."""
        return layout.positions // BLOCK

    def _pool_bytes(self) -> int:
        return self._space.budget()

    def _hold_bins(self, inputs: GrowerInputs) -> int:
        """Make room for the words, and return how many groups of features are summed apart."""
        group_blocks = 4 if self._device.shared_bytes >= 4 * BLOCK_SHARED_BYTES else 2
        groups = -(-(len(inputs.widest.first_line) - 1) // group_blocks)
        self._X_binned = inputs.X_binned
        self._words = cupy.empty((groups, self._n_rows, group_blocks), np.int64)
        return groups

    def _job(self, output: int) -> TreeJob:
        report = {name: getattr(self.trees, name)[output] for name in REPORT}
        report["state"] = self.trees.state[output : output + 1]
        is_long = self.leaves.shape[1] > MAX_MEASURED  # a batch might give it too few blocks
        return TreeJob(partial(self._bind, output), report, bundled_bytes(self._shapes), is_long)

    def _bind(self, output: int, place: Place) -> BoundTree:
        """Bind every launch of one tree."""
        views = {**Bundle(self._shapes, place.memory).views, **place.report}
        layout = self._layout.views
        growth = Growth(
            Tree(*self._constants, *(views[name] for name in Tree._fields[2:])),
            Layout(*(layout[name] for name in Layout._fields)),
            **{name: views[name] for name in Growth._fields if name in views},
            candidate_of=layout["candidate_of"],
            unfinished=place.unfinished, kept_slots=self._kept_slots, groups=self._groups,
            small_rows=self.small_rows, blocks=place.blocks,
            most_expansions=EXPANSIONS_PER_LEAF * self._max_leaves,
        )  # fmt: skip
        device, n_rows, processors = self._device, self._n_rows, self._device.processors
        precision = Kernel("opening.choose_precision", threads=1)
        opening = [
            device.prepare(
                precision, growth, self._searched, place.order, place.exponent_stats, blocks=1
            ),
            device.over(n_rows, Kernel("opening.fill_entries"), growth, self._searched),
            *self._bind_clearing(views),
        ]
        partition = Kernel("partition.partition", threads=PARTITION_THREADS)
        summing = [
            device.prepare(partition, growth, self._X_binned, blocks=2 * processors),
            *self._bind_histogram(growth, views),
        ]
        anchors = self._searched[output, :n_rows]
        closing = Kernel("leaves.sum_leaves", threads=CLOSING_THREADS)
        arrays = self._X_binned, self._rows.grad_hess, self.leaves[output]
        return BoundTree(
            growth, [self._bind_measuring(output, anchors, place.exponent_stats)], opening, summing,
            self._bind_scanning(growth, views), [self._bind_plan(growth, growth.fills)],
            [device.over(n_rows, closing, growth, *arrays)],
        )  # fmt: skip

    def _bind_clearing(self, views: dict[str, Any]) -> list[Launch]:
        return []

    def _bind_histogram(self, growth: Growth, views: dict[str, Any]) -> list[Launch]:
        device, group_blocks = self._device, self._words.shape[2]
        kernel = Kernel("histogram.sum_histograms", group_blocks, FULL_BLOCK)
        arguments = growth, self._searched, self._words
        shared = group_blocks * BLOCK_SHARED_BYTES
        return [device.prepare(kernel, *arguments, blocks=device.processors, shared=shared)]

    def _bind_scanning(self, growth: Growth, views: dict[str, Any]) -> list[Launch]:
        return [self._bind_scan(growth, range(len(growth.layout.first_line) - 1))]

    def _bind_measuring(self, output: int, anchors: Array, exponent_stats: Array) -> Launch:
        kernel, grad_hess = Kernel("opening.measure_exponents"), self._searched[output]
        width = len(grad_hess)
        blocks = self._device.blocks_for(kernel, width // ROWS_PER_THREAD) + width // MAX_MEASURED
        return self._device.prepare(kernel, grad_hess, anchors, exponent_stats, blocks=blocks)

    def _bind_scan(self, growth: Growth, blocks: range) -> Launch:
        kernel = Kernel("scan.scan_cells", threads=SCAN_THREADS)
        arguments = growth, self._searched, self._words, blocks.start, len(blocks)
        return self._device.prepare(kernel, *arguments, blocks=2 * self._device.processors)

    def _bind_plan(self, growth: Growth, sampled: Array) -> Launch:
        kernel = Kernel("plan.plan_waves", threads=FULL_BLOCK)
        return self._device.prepare(kernel, growth, sampled, blocks=1)

    def use(self, layout: Layout) -> None:
        host = self._layout.host
        for name, array in layout._asdict().items():
            host[name][...] = array
        host["candidate_of"][:] = self._candidate_of(layout)
        self._layout.send()
        self._arrange()

    def _arrange(self) -> None:
        arguments = self._X_binned, self._layout.views["features"], self._words
        self._device.over(self._n_rows, Kernel("binning.pack_words"), *arguments)()

    def twins(self) -> Sequence[Grower]:
        """Each twin has a layout and words of its own."""
        if not self._groups:
            return [self]
        room = min(TWIN_BYTES, self._space.budget()) // self._words.nbytes
        twins = [copy.copy(self) for _ in range(min(room, len(self.leaves) - 1))]
        for twin in twins:
            twin._layout = Bundle({k: (a.shape, a.dtype) for k, a in self._layout.host.items()})
            twin._words = cupy.empty(self._words.shape, np.int64)
        return [self, *twins]

    def growing_one(self, output: int) -> Step:
        return TreeJobs(self._space, [self._job(output)])

    def growing(self) -> list[Step]:
        return [TreeJobs(self._space, [self._job(output) for output in range(len(self.leaves))])]

    def adding(self) -> list[Step]:
        return adding_values(self._device, self, self._rows)


def adding_values(device: Device, grower: Grower, rows: Rows) -> list[Step]:
    """Bind `Grower.adding`, for leaves and scores on the GPU."""

    def bind(output: int, values: Array) -> list[Launch]:
        arrays = values, grower.leaves[output], rows.scores[output]
        return [device.over(len(rows.weights), Kernel("leaves.add_values"), *arrays)]

    jobs = [Job(partial(bind, k), [values]) for k, values in enumerate(grower.trees.values)]
    return [Jobs(device, jobs)]
