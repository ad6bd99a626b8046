"""Whether a GPU is there, and if not, what the user can do about it. None of this starts one."""

from importlib.util import find_spec
from typing import Any

from gbdt_kernels.cuda.errors import DeviceError, NoGpuError

OLDEST_CARD = (7, 5)  # Turing
NO_DEVICE = 100  # as a status of CUDA's runtime
INSTALL = (
    "Install the `cuda13` extra of gbdt-gpu, or `cuda12` if `nvidia-smi` shows a CUDA version "
    "below 13."
)


def _count_gpus() -> int:
    try:
        import cupy
    except ImportError as error:
        kind = NoGpuError if error.name == "cupy" else DeviceError
        raise kind(f"CuPy cannot be imported ({error}). {INSTALL}") from error
    runtime = cupy.cuda.runtime
    try:
        return runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == NO_DEVICE or not runtime.driverGetVersion():
            raise NoGpuError(
                "No NVIDIA card or driver is visible. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
            ) from error
        raise DeviceError(
            f"CUDA did not start ({error}). It needs a driver as new as the installed CuPy, and it "
            "cannot start in a process forked from one that used it."
        ) from error


def find_gpu(ordinal: int) -> dict[str, Any]:
    """Return a GPU's name, memory, compute capability and driver, or raise DeviceError."""
    if ordinal >= (count := _count_gpus()):
        raise DeviceError(f"There is no GPU {ordinal}: {count} are visible, numbered from 0.")
    if not find_spec("numba_cuda"):
        raise DeviceError(f"numba-cuda is not installed. {INSTALL}")
    from cupy import cuda

    gpu = cuda.runtime.getDeviceProperties(ordinal)
    name, capability = gpu["name"].decode(), (gpu["major"], gpu["minor"])
    if capability < OLDEST_CARD:
        raise DeviceError(f"The {name} is older than Turing (compute capability 7.5).")
    major, minor = divmod(cuda.runtime.driverGetVersion() // 10, 100)
    return {
        "name": name,
        "memory": f"{gpu['totalGlobalMem'] >> 20:,} MiB",
        "capability": "compute capability {}.{}".format(*capability),
        "driver": f"driver for CUDA {major}.{minor}",
    }


def obstacle(ordinal: int) -> str | None:
    """Why this GPU cannot be found, or None if it can."""
    try:
        find_gpu(ordinal)
    except DeviceError as error:
        return str(error)
    return None


def describe_gpus() -> list[str]:
    """A line for each GPU, or for the reason that there is none."""
    try:
        ordinals = range(_count_gpus())
    except DeviceError as error:
        return [f"cuda: not usable. {error}"]
    return [f"cuda:{n}: {obstacle(n) or ', '.join(find_gpu(n).values())}" for n in ordinals]
