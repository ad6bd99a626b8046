"""Growing trees on a GPU. The host launches whole waves, and waits about once a tree."""

import cupy
import numpy as np

from gbdt_gpu.backends.base import (
    EXPANSIONS_PER_LEAF,
    Grower,
    GrowerInputs,
    Grown,
    divide_pool,
    finished,
    tree_shapes,
)
from gbdt_kernels.cuda.device import Bundle, Device, Launch, free_bytes, upload
from gbdt_kernels.cuda.growth import CONTROL, LEFT_FILL, LINE, MAX_TASKS, SCAN_THREADS, Growth
from gbdt_kernels.cuda.signatures import Kernel
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import BINS, BLOCK, CANDIDATE, Layout, Tree

BLOCK_SHARED_BYTES = BINS * LINE * 4  # four blocks fill the 32 banks; Turing has room for two
MAX_MEASURED = 1 << 23  # rows whose exponents one block can add up in 32 bits
REPORT = ("state", "splits", "leaves", "leaf_sums")


class CudaGrower(Grower):
    def __init__(self, device: Device, inputs: GrowerInputs, pool_bytes: int) -> None:
        X_binned, rows, settings, sampling_group_ids, widest = inputs
        self._device, self._rows = device, rows
        n_rows, max_leaves = int(settings[0].rows), int(settings[0].max_leaves)
        blocks, slot_cells = len(widest.first_line) - 1, int(widest.first_line[-1]) * LINE
        groups, expansions = self._hold_bins(inputs), EXPANSIONS_PER_LEAF * max_leaves
        self._exponent_stats = cupy.zeros((2, 3), np.int64)
        self._values = cupy.empty(max_leaves)
        self.leaves = cupy.zeros(X_binned.shape[1], np.int32)
        entries = cupy.empty(2 * n_rows, np.int64)
        tasks = min(MAX_TASKS, device.threads, max_leaves)
        slots = self._pool_bytes(pool_bytes) // (8 * slot_cells)
        slots, kept, tasks = divide_pool(slots, expansions, tasks)

        shapes = tree_shapes(max_leaves, expansions)
        self._report = Bundle({"control": ((1,), CONTROL), **{n: shapes.pop(n) for n in REPORT}})
        views = {**self._report.views, **Bundle(shapes).views}
        control = views.pop("control")
        categorical = self._most_categorical(inputs)
        self._layout = Bundle(
            {
                **{name: (array.shape, array.dtype) for name, array in widest._asdict().items()},
                "candidate_columns": (widest.features.shape, np.int32),
                "categorical_positions": ((categorical,), np.int32),
            }
        )
        self._growth = Growth(
            tree=Tree(upload(settings), sampling_group_ids, **views),
            layout=Layout(*(self._layout.views[name] for name in Layout._fields)),
            control=control,
            tasks=cupy.zeros((4, tasks), np.int32),
            chunk_ends=cupy.zeros(2 * tasks, np.int32),
            best_keys=cupy.zeros(2 * tasks, np.int64),
            candidates=Bundle({"": ((2 * tasks, blocks + categorical), CANDIDATE)}).views[""],
            candidate_columns=self._layout.views["candidate_columns"],
            expanded=cupy.zeros(expansions, np.int32),
            priorities=cupy.zeros(2 * expansions, np.int32),
            entries=entries,
            pool=cupy.empty((slots, slot_cells), np.int64),
            kept_slots=kept,
            groups=groups,
            blocks=device.blocks,
        )
        self._capture(categorical > 0)
        self._usual_waves, self._n_rows = 1, n_rows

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

    def _histogram_steps(self) -> list[Launch]:
        _, n_rows, group_blocks = self._words.shape
        kernel = Kernel("histogram.sum_histograms", group_blocks)
        arguments = self._growth, self._rows.grad_hess, self._words.reshape(-1), n_rows
        return [self._device.prepare(kernel, *arguments, shared=group_blocks * BLOCK_SHARED_BYTES)]

    def _arrange_bins(self) -> None:
        features = self._growth.layout.features
        self._device.run(Kernel("binning.pack_words"), self._X_binned, features, self._words)

    def _capture(self, categorical: bool) -> None:
        device = self._device
        growth = self._growth
        grad_hess = self._rows.grad_hess
        one = {"blocks": 1, "threads": 1}
        self._sampling = [
            device.prepare(Kernel("opening.choose_precision"), growth, self._exponent_stats, **one),
            device.prepare(Kernel("opening.fill_entries"), growth, grad_hess),
        ]
        planting = device.prepare(Kernel("plan.plant_root"), growth, growth.tasks[LEFT_FILL], **one)
        partition = device.prepare(Kernel("partition.partition"), growth, self._X_binned)
        self._summing = [partition, *self._histogram_steps()]
        self._scanning = [device.prepare(Kernel("scan.scan_numbers"), growth, threads=SCAN_THREADS)]
        if categorical:
            positions = self._layout.views["categorical_positions"]
            self._scanning.append(
                device.prepare(Kernel("scan.scan_categories"), growth, positions, threads=BINS)
            )
        self._scanning.append(device.prepare(Kernel("plan.plan"), growth, blocks=1))
        self._open = device.graph([*self._sampling, planting])
        self._wave = device.graph([*self._summing, *self._scanning])
        close = device.prepare(
            Kernel("leaves.sum_leaves"), growth, self._X_binned, grad_hess, self.leaves
        )
        self._close = device.graph([close])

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

    def _measure_exponents(self, output: int, seed: int, anchors: Array) -> None:
        grad_hess, state = self._rows.grad_hess, self._growth.tree.state
        blocks = max(self._device.blocks, grad_hess.shape[1] // MAX_MEASURED + 2)
        measure = Kernel("opening.measure_exponents")
        self._device.run(
            measure, grad_hess, anchors, self._exponent_stats, state, output, seed, blocks=blocks
        )

    def grow(self, output: int, seed: int) -> Grown:
        report = self._report.host
        self._measure_exponents(output, seed, self._rows.grad_hess[output, : self._n_rows])
        self._open()
        # A wave with nothing to do costs less than a wait, so run as many as trees have needed.
        waves = self._usual_waves
        while True:
            for _ in range(waves):
                self._wave()
            self._close()
            self._report.fetch()
            if not report["control"][0].tasks:
                break
            waves = 2
        self._usual_waves = max(int(report["control"][0].waves), self._usual_waves - 1)
        return finished(*(report[name] for name in REPORT))

    def add(self, output: int, values: np.ndarray) -> None:
        self._values[: len(values)].set(values)
        self._device.run(
            Kernel("leaves.add_values"), self._values, self.leaves, self._rows.scores[output]
        )
