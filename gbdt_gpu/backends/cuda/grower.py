"""Growing trees on a GPU. The host launches whole waves, and waits about once a tree."""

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
from gbdt_kernels.cuda.device import Bundle, Device, Launch, compile_together, free_bytes, upload
from gbdt_kernels.cuda.growth import (
    CONTROL,
    FULL_BLOCK,
    LINE,
    MAX_TASKS,
    PARTITION_THREADS,
    QUEUED_LEAVES,
    ROWS_PER_THREAD,
    SCAN_THREADS,
    SEARCH,
    TASK,
    Growth,
)
from gbdt_kernels.cuda.signatures import Kernel
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import BINS, BLOCK, CANDIDATE, Layout, Tree

BLOCK_SHARED_BYTES = BINS * LINE * 4  # four blocks fill the 32 banks; Turing has room for two
MAX_MEASURED = 1 << 23  # rows whose exponents one block can add up in 32 bits
REPORT = ("state", "splits", "leaves", "leaf_sums")


class CudaGrower(Grower):
    """Holds a fit's work space on the GPU, with every launch bound once."""

    def __init__(self, device: Device, inputs: GrowerInputs, cores: int, pool_bytes: int) -> None:
        self._device, self._rows, self._searched = device, inputs.rows, inputs.searched
        self._n_rows = int(inputs.settings[0].rows)
        self._constrained = bool(inputs.settings[0].constrained)
        self._exponent_stats = cupy.zeros((2, 3), np.int64)
        self.trees = host_trees(len(inputs.rows.scores), int(inputs.settings[0].max_leaves))
        self._values = cupy.zeros(self.trees.values.shape)
        self.leaves = cupy.zeros(inputs.rows.scores.shape, np.int32)
        self._growth = self._allocate(inputs, pool_bytes)
        compile_together(self._bind(), cores)
        self._capture()
        self._usual_waves = 1

    def _allocate(self, inputs: GrowerInputs, pool_bytes: int) -> Growth:
        """Make the tree and the work lists, and then as large a pool of histograms as fits."""
        widest, max_leaves = inputs.widest, int(inputs.settings[0].max_leaves)
        blocks, slot_cells = len(widest.first_line) - 1, int(widest.first_line[-1]) * LINE
        groups, expansions = self._hold_bins(inputs), EXPANSIONS_PER_LEAF * max_leaves
        entries = cupy.empty(2 * self._n_rows, np.int64)
        slots = self._pool_bytes(pool_bytes) // (8 * slot_cells)
        slots, kept, tasks = divide_pool(slots, expansions, min(MAX_TASKS, max_leaves))

        shapes, categorical = tree_shapes(max_leaves, expansions), self._most_categorical(inputs)
        self._report = Bundle({"control": ((1,), CONTROL), **{n: shapes.pop(n) for n in REPORT}})
        views = {**self._report.views, **Bundle(shapes).views}
        self._layout = Bundle(
            {
                **{name: (array.shape, array.dtype) for name, array in widest._asdict().items()},
                "candidate_columns": (widest.positions.shape, np.int32),
                "categorical_positions": ((categorical,), np.int32),
            }
        )
        lists = Bundle(
            {
                "tasks": ((tasks,), TASK),
                "tile_ends": ((tasks,), np.int32),
                "fills": ((tasks,), np.int64),
                "searches": ((2 * tasks,), SEARCH),
                "chunk_ends": ((2 * tasks,), np.int32),
                "cleared": ((2 * tasks,), np.int32),
                "best_keys": ((2 * tasks,), np.int64),
                "candidates": ((2 * tasks, blocks + categorical), CANDIDATE),
                "known": ((2 * expansions,), np.int32),
                "tiers": ((2 * expansions,), np.int32),
            }
        )
        return Growth(
            control=views.pop("control"),
            tree=Tree(upload(inputs.settings), inputs.sampling_group_ids, **views),
            layout=Layout(*(self._layout.views[name] for name in Layout._fields)),
            candidate_columns=self._layout.views["candidate_columns"],
            entries=entries,
            pool=cupy.empty((slots, slot_cells), np.int64),
            kept_slots=kept,
            groups=groups,
            blocks=self._device.processors,
            **lists.views,
        )

    def _pool_bytes(self, allowed: int) -> int:
        """Another process may have taken memory since the fit was planned."""
        return min(allowed, free_bytes(self._device.ordinal) // 2)

    def _hold_bins(self, inputs: GrowerInputs) -> int:
        """Make room for the words, and return how many groups of features are summed apart."""
        group_blocks = 4 if self._device.shared_bytes >= 4 * BLOCK_SHARED_BYTES else 2
        groups = -(-(len(inputs.widest.first_line) - 1) // group_blocks)
        self._X_binned = inputs.X_binned
        self._words = cupy.empty((groups, int(inputs.settings[0].rows), group_blocks), np.int64)
        return groups

    def _most_categorical(self, inputs: GrowerInputs) -> int:
        """A draw of features may hold more categorical ones than the widest layout does."""
        widest = inputs.widest
        draws = len(widest.positions) > inputs.settings[0].tree_features
        return len(widest.features) if draws else int(widest.categorical.sum())

    def _bind_histogram(self) -> list[Launch]:
        groups, _, group_blocks = self._words.shape
        kernel = Kernel("histogram.sum_histograms", group_blocks, FULL_BLOCK)
        arguments = self._growth, self._searched, self._words.reshape(groups, -1)
        shared = group_blocks * BLOCK_SHARED_BYTES
        return [self._device.prepare(kernel, *arguments, blocks=self._growth.blocks, shared=shared)]

    def _bind_arranging(self) -> list[Launch]:
        arguments = self._X_binned, self._growth.layout.features, self._words
        return [self._device.over(self._n_rows, Kernel("binning.pack_words"), *arguments)]

    def _bind_measuring(self, anchors: Array) -> Launch:
        """The launch takes an output and a seed."""
        kernel, grad_hess = Kernel("opening.measure_exponents"), self._searched
        width = grad_hess.shape[1]
        blocks = self._device.blocks_for(kernel, width // ROWS_PER_THREAD) + width // MAX_MEASURED
        arguments = grad_hess, anchors, self._exponent_stats, self._growth.tree.state, 0, 0
        return self._device.prepare(kernel, *arguments, blocks=blocks)

    def _bind(self) -> list[Launch]:
        """Bind every launch of a tree, and return them all, with the slowest to compile first."""
        device, growth, rows, n_rows = self._device, self._growth, self._rows, self._n_rows
        processors, positions = device.processors, self._layout.views["categorical_positions"]
        self._measuring = [self._bind_measuring(own[:n_rows]) for own in self._searched]
        precision = Kernel("opening.choose_precision", threads=1)
        self._sampling = [
            device.prepare(precision, growth, self._exponent_stats, blocks=1),
            device.over(n_rows, Kernel("opening.fill_entries"), growth, self._searched),
        ]
        self._planning = self._bind_plan(growth.fills)
        partition = Kernel("partition.partition", threads=PARTITION_THREADS)
        self._summing = [
            device.prepare(partition, growth, self._X_binned, blocks=2 * processors),
            *self._bind_histogram(),
        ]
        numbers = Kernel("scan.scan_numbers", self._constrained, SCAN_THREADS)
        self._scanning = [device.prepare(numbers, growth, blocks=2 * processors)]
        if len(positions):
            categories = Kernel("scan.scan_categories", threads=BINS)
            self._scanning.append(
                device.prepare(categories, growth, positions, blocks=4 * processors)
            )
        closing = Kernel("leaves.sum_leaves", threads=FULL_BLOCK // 2)
        self._close = device.over(
            n_rows, closing, growth, self._X_binned, rows.grad_hess, self.leaves[-1]
        )
        each = zip(self._values, self.leaves, rows.scores, strict=True)
        self._adding = [device.over(n_rows, Kernel("leaves.add_values"), *own) for own in each]
        self._arranging = self._bind_arranging()
        return [
            self._planning, *self._scanning, *self._summing, self._close, *self._sampling,
            *self._measuring, *self._adding, *self._arranging,
        ]  # fmt: skip

    def _bind_plan(self, sampled: Array) -> Launch:
        kernel = Kernel(
            "plan.plan_waves", len(self._growth.tree.leaves) <= QUEUED_LEAVES, FULL_BLOCK
        )
        return self._device.prepare(kernel, self._growth, sampled, blocks=1)

    def _capture(self) -> None:
        self._open = self._device.graph([*self._sampling, self._planning])
        self._wave = self._device.graph([*self._summing, *self._scanning, self._planning])
        self._sum_leaves = self._device.graph([self._close])

    def use(self, layout: Layout) -> None:
        host = self._layout.host
        for name, array in layout._asdict().items():
            host[name][...] = array
        positions, blocks = np.flatnonzero(layout.categorical), len(layout.first_line) - 1
        host["categorical_positions"][:] = -1
        host["categorical_positions"][: len(positions)] = positions
        host["candidate_columns"][:] = layout.positions // BLOCK
        host["candidate_columns"][layout.features[positions]] = blocks + np.arange(len(positions))
        self._layout.send()
        for launch in self._arranging:
            launch()

    def grow(self, output: int) -> None:
        control = self._report.host["control"]
        self._measuring[output](output, self.trees.state["seed"][output])
        self._open()
        # A wave with nothing to do costs less than a wait, so run as many as trees have needed.
        waves = self._usual_waves
        while True:
            for _ in range(waves):
                self._wave()
            self._sum_leaves()
            self._report.fetch()
            if not control["tasks"][0]:
                break
            waves = 2
        self._usual_waves = max(int(control["waves"][0]), self._usual_waves - 1)
        self._keep(output)

    def _keep(self, output: int) -> None:
        """Move the tree that was fetched, and its rows' leaves, to an output's own place."""
        for name in REPORT:
            place = getattr(self.trees, name)[output : output + 1]
            place.view(np.uint8).reshape(-1)[:] = self._report.host[name].view(np.uint8).reshape(-1)
        if output < len(self.leaves) - 1:
            self.leaves[output] = self.leaves[-1]

    def adding(self) -> list[Step]:
        return [self._add]

    def _add(self) -> None:
        self._values.set(self.trees.values)
        for launch in self._adding:
            launch()
