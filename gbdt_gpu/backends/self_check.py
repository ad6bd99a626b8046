"""Proving a GPU before it is trusted: it must give the CPU's bytes on a small table.

The verdict is kept beside the compiled kernels, for each kind of card and driver.
"""

import hashlib
import threading

import numpy as np

from gbdt_gpu.backends.base import Backend, GrowerInputs
from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.binning.mapper import BinMapper, padded
from gbdt_gpu.collectives.partition import WholeTable
from gbdt_gpu.model.ensemble import FittedTree, forest_of
from gbdt_gpu.tables import as_source, learn_table
from gbdt_kernels.cuda import cubins, discovery
from gbdt_kernels.cuda.errors import DeviceError
from gbdt_kernels.rules.draws import DRAWS, draw
from gbdt_kernels.rules.fixed_point import MAX_BITS
from gbdt_kernels.rules.losses import binary_log_loss
from gbdt_kernels.rules.records import BINS, BLOCK, COUNT, SETTINGS, G, H, Layout, Rows

ROWS, COLUMNS, LEAVES = 5000, 40, 12  # several tiles, chunks and groups of features
LEVELS = 9  # of the last column, which is categorical

# What `fingerprint` gives on the CPU. Knowing it spares a GPU's user from compiling the CPU's
# kernels. It is only a short cut: a GPU that gives anything else is compared with the CPU itself.
CPU_FINGERPRINT = "4d6abf40c97a953cb8ca669d7f47fa85"

_trusted: set[int] = set()  # by this process
_checking = threading.Lock()


def _table() -> tuple[np.ndarray, np.ndarray]:
    """Features with missing values, and two classes. They come from hashes, so never change."""
    noise = draw(0, np.arange(ROWS * (COLUMNS + 1))).reshape(ROWS, -1) / DRAWS
    X = noise[:, :COLUMNS].astype(np.float32)
    X[:, -1] = np.floor(X[:, -1] * LEVELS)
    y = X[:, 0] * X[:, 1] + X[:, -2] / 2 + X[:, -1] % 2 / 4 > noise[:, -1] + 0.1
    X[::7, :2] = np.nan
    return X, y


def _inputs(backend: Backend) -> GrowerInputs:
    X, y = _table()
    edges = [np.arange(1, BINS - 1) / (BINS - 1)] * (COLUMNS - 1) + [np.arange(LEVELS - 1) + 0.5]
    bin_mapper, features = BinMapper.of(edges), np.arange(COLUMNS, dtype=np.int32)
    bins = bin_mapper.bins.astype(np.int32)
    layout = Layout(
        features, features, bins, features == COLUMNS - 1, np.zeros(COLUMNS, np.float32),
        np.cumsum([0, *bins[::BLOCK]], dtype=np.int32), np.zeros((COLUMNS, 0), np.int64),
    )  # fmt: skip
    settings = np.zeros(1, SETTINGS)
    chosen = settings[0]
    chosen.rows = chosen.all_rows = ROWS
    chosen.max_leaves = chosen.max_depth = LEAVES
    chosen.tree_features = chosen.split_features = COLUMNS
    chosen.min_rows = chosen.category_rows = chosen.category_step = 5
    chosen.l2 = chosen.category_smoothing = chosen.category_l2 = 1
    chosen.sample_below, chosen.sum_bits = DRAWS * 7 // 8, MAX_BITS
    width = padded(ROWS)
    rows = Rows(
        np.zeros((1, width)), np.pad(y, (0, width - ROWS))[None].astype(np.float64),
        (np.arange(width) < ROWS).astype(np.float32), np.zeros((1, width), np.int64), np.ones(1),
    )  # fmt: skip
    X_binned = backend.bin(learn_table(as_source(X)), slice(0, ROWS), bin_mapper)
    no_groups = backend.upload(np.zeros(0, np.int32))
    rows = Rows(*map(backend.upload, rows))
    return GrowerInputs(X_binned, rows, settings, no_groups, layout, rows.grad_hess)


def fingerprint(backend: Backend) -> str:
    """Bin the table, boost two rounds, predict and choose edges. Return a hash of the results."""
    inputs, trees, results = _inputs(backend), [], []
    rows, (grower, other) = inputs.rows, (backend.grower(inputs, WholeTable(ROWS)) for _ in "ab")
    grower.use(inputs.widest)
    other.use(inputs.widest)
    other.trees.state["seed"] = 2
    state, *by_leaf = (array[0] for array in grower.trees)
    for seed in range(2):
        state["seed"] = seed
        backend.loss_step(binary_log_loss, rows)()
        # A GPU has other kernels for a batch, so the first tree grows beside another.
        backend.together(grower.growing() + ([] if seed else other.growing()))()
        splits, leaves, sums, values = (array[: state["splits"] + 1] for array in by_leaf)
        with np.errstate(all="ignore"):  # a faulty GPU may give anything
            unit = float(state["leaf_h_scale"] / state["leaf_g_scale"])
            values[:] = -sums[:, G] / sums[:, H] * unit
        backend.together(grower.adding())()
        own = splits[:-1], values, leaves["count"], sums[:, H]
        trees.append(FittedTree(0, *map(np.copy, own)))
        results += [*(trees[-1].splits[name] for name in splits.dtype.names or ()), *trees[-1][2:]]
        rows.weights[:3] = 1e6  # which widens the next tree's sums
    columns = learn_table(as_source(_table()[0][:, :2]))
    results.append(backend.fit_bin_mapper(columns, None, BINS - 1, however_small=True).edges)
    results.append(other.trees.leaf_sums[..., :COUNT])
    backend.add_trees(forest_of(trees), inputs.X_binned, rows.scores)
    results.append(backend.download(rows.scores)[:, :ROWS])
    return hashlib.sha256(b"".join(array.tobytes() for array in results)).hexdigest()[:32]


def _agrees(gpu: Backend) -> bool:
    with gpu:
        found = fingerprint(gpu)
    if found == CPU_FINGERPRINT:
        return True
    with CpuBackend(1) as cpu:
        return found == fingerprint(cpu)


def is_trusted(ordinal: int) -> bool:
    """Whether this process has already seen a GPU prove itself."""
    return ordinal in _trusted


def ensure_trusted(ordinal: int, threads: int, again: bool = False) -> None:
    """Raise DeviceError unless a GPU starts, and has given the CPU's bytes with these kernels.

    With `again`, an earlier verdict does not count.
    """
    gpu = discovery.find_gpu(ordinal)
    from gbdt_gpu.backends.cuda.backend import CudaBackend

    with _checking:
        if ordinal in _trusted and not again:
            return
        backend = CudaBackend(ordinal, threads, pool_bytes=1 << 25)
        backend.device.start()
        name = f"verdict-{cubins.digest(ordinal, gpu, backend.xp.__version__)}"
        if again or not (verdict := cubins.read(name)):
            verdict = b"", "agrees" if _agrees(backend) else "differs"
            cubins.write(name, *verdict)
        if verdict[1] != "agrees":
            _trusted.discard(ordinal)
            raise DeviceError(
                f"The {gpu['name']} did not give the CPU's results on a small table. "
                "`gbdt-gpu check` tries it again, and prints a report to send us."
            )
        _trusted.add(ordinal)
