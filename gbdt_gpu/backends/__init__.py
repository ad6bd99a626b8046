"""Choosing a device. CUDA is not touched until one is asked for, or would pay."""

import warnings

from gbdt_gpu.backends import memory, self_check
from gbdt_gpu.backends.base import Backend
from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.threads import thread_count
from gbdt_kernels.cuda import discovery
from gbdt_kernels.cuda.errors import DeviceError, NoGpuError, OutOfDeviceMemory

# Starting CUDA takes some tenths of a second, in which a CPU gets through about this many
# (row, feature, tree) triples with each of its threads.
GPU_WORK_PER_THREAD = 300_000_000

__all__ = ["Backend", "choose_device", "describe_devices", "open_backend"]


def choose_device(device: str, work: int, n_jobs: int | None, data_on: int | None = None) -> str:
    """Resolve the `device` parameter to "cpu", or to a "cuda:N" that has proved itself.

    `work` counts (row, feature, tree) triples, and `data_on` is the GPU that holds X.
    """
    small = data_on is None and work < GPU_WORK_PER_THREAD * thread_count(n_jobs)
    if device == "cpu" or (device == "auto" and small):
        return "cpu"
    ordinal = int(device.partition(":")[2] or data_on or 0)
    try:
        self_check.ensure_trusted(ordinal, thread_count(n_jobs))
    except (DeviceError, OutOfDeviceMemory) as error:
        if device != "auto":
            raise type(error)(f"Cannot use the GPU for device={device!r}: {error}") from error
        if not isinstance(error, NoGpuError):
            message = (
                f"The GPU cannot be used, so this runs on the CPU, with the same result. {error}"
            )
            warnings.warn(message, stacklevel=3)
        return "cpu"
    return f"cuda:{ordinal}"


def open_backend(device: str, n_jobs: int | None, pool_bytes: int = memory.POOL_BYTES) -> Backend:
    """`device` is a result of `choose_device`. `pool_bytes` bounds a GPU run's histograms."""
    if device == "cpu":
        return CpuBackend(thread_count(n_jobs))
    from gbdt_gpu.backends.cuda.backend import CudaBackend

    return CudaBackend(int(device.removeprefix("cuda:")), thread_count(n_jobs), pool_bytes)


def describe_devices() -> list[str]:
    """A line for each device, or for the reason that it cannot be used."""
    return [f"cpu: {thread_count(None)} threads", *discovery.describe_gpus()]
