"""Keeping work within a GPU's memory, and moving it to the CPU when it does not fit.

Nothing here follows a fit step by step. A coarse estimate turns away what is hopeless, and running
out of memory catches the rest.
"""

import contextlib
import gc
import warnings
from collections.abc import Callable
from typing import TypeVar

from gbdt_kernels.cuda.errors import DeviceError, OutOfDeviceMemory
from gbdt_kernels.rules.records import BINS, ROW_PADDING, Forest

Result = TypeVar("Result")

RESERVE = 256 << 20  # for kernels, graphs, tiles on their way in, and the driver's rounding
POOL_BYTES = 8 << 30  # the most that a fit's histograms take
POOL_DIVISOR = 8  # of the free memory: the rows of every fold must fit beside them
UPLOADERS = 8  # threads that stage through pinned memory; on an H100 they moved 30 GB/s, one 6.5
TABLE_DIVISOR = 4  # of the free memory, which a table's floats may take while it is binned
SORTING_BYTES = 1 << 29  # for the samples from which bin edges are chosen, if twice that is free
SCRATCH_BYTES = 1 << 20  # that a model keeps on a GPU, for the arrays of a small prediction
SHAP_SCRATCH_BYTES = 1 << 28  # for the threads' walks, and as much again for their runs' sums
SHAP_CHUNKS = 8  # taken at once: a thread has a row, and a GPU wants some 100,000 threads
SHAP_NODE_BYTES = 320  # in `Paths`, for up to 62 different features on the way to a node
RESULT_COPIES = 8  # of a chunk's predictions, with the link's and the last chunk's


def prediction_bytes(forest: Forest, rows: int, features: int, result_bytes: int) -> int:
    """Bound the memory for scoring a chunk of rows, each with `result_bytes` of results."""
    trees, edges = sum(array.nbytes for array in forest), 12 * BINS * features
    trees += 8 * len(forest.splits)
    return trees + edges + (3 * features + RESULT_COPIES * result_bytes) * (rows + 2 * ROW_PADDING)


def explainer_bytes(forest: Forest) -> int:
    """Bound the memory that TreeSHAP takes beyond a prediction's."""
    return 2 * SHAP_SCRATCH_BYTES + SHAP_NODE_BYTES * (2 * len(forest.splits) + len(forest.outputs))


def find_room(work: str, need: Callable[[], int], device: str, wanted: str) -> str:
    """Return `device` if it has `need()` bytes free, or the CPU if the user `wanted` "auto"."""
    if device == "cpu":
        return device
    needed, free = need() + RESERVE, _free_bytes(device)
    if needed <= free:
        return device
    shortage = f"{work} needs about {_size(needed)} on {device}, which has {_size(free)} free"
    if wanted != "auto":
        raise MemoryError(
            f"{shortage}. Free some, use fewer rows or columns, or use the CPU, which gives the "
            "same result. CuPy and PyTorch keep memory until their caches are emptied."
        )
    warnings.warn(f"{shortage}, so it runs on the CPU. The result is the same.", stacklevel=3)
    return "cpu"


def if_out_of_memory(attempt: Callable[[], Result], otherwise: Callable[[], Result]) -> Result:
    """Call `attempt`. If a GPU runs out of memory, free what it took and call `otherwise`."""
    with contextlib.suppress(OutOfDeviceMemory):
        return attempt()
    gc.collect()  # the error's frames form a cycle, and hold arrays
    return otherwise()


def with_cpu_fallback(work: str, run: Callable[[str], Result], device: str, wanted: str) -> Result:
    """Call `run(device)`. With "auto", warn and call `run("cpu")` if the GPU fails or fills up."""
    if wanted != "auto":
        return run(device)
    try:
        return run(device)
    except OutOfDeviceMemory:
        message = f"{work} ran out of GPU memory, so it starts again and runs on the CPU."
    except DeviceError as error:
        message = f"{error} {work} starts again and runs on the CPU."
    gc.collect()  # as above
    warnings.warn(f"{message} The result is the same.", stacklevel=3)
    return run("cpu")


def histogram_budget(device: str) -> int:
    """The bytes that a fit may spend on keeping histograms."""
    return POOL_BYTES if device == "cpu" else min(POOL_BYTES, _free_bytes(device) // POOL_DIVISOR)


def _free_bytes(device: str) -> int:
    from gbdt_kernels.cuda.device import free_bytes

    return free_bytes(int(device.removeprefix("cuda:")))


def _size(count: int) -> str:
    return f"{count / 2**20:,.2f} MiB"
