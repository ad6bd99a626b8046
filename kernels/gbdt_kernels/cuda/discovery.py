"""Whether a GPU can be used, and if not, what the user can do about it."""

from importlib.util import find_spec
from typing import Any

OLDEST_CAPABILITY = (7, 5)  # Turing
INSTALL = (
    "Install the `cuda13` extra of gbdt-gpu, or `cuda12` if `nvidia-smi` shows a CUDA version "
    "below 13."
)


def _gpus() -> list[dict[str, Any]] | str:
    try:
        import cupy
    except ImportError as error:
        return f"CuPy cannot be imported ({error}). {INSTALL}"
    if not find_spec("numba_cuda"):
        return f"numba-cuda is not installed. {INSTALL}"
    runtime = cupy.cuda.runtime
    try:
        gpus = [runtime.getDeviceProperties(n) for n in range(runtime.getDeviceCount())]
    except RuntimeError as error:
        return (
            f"CUDA did not start ({error}). It needs an NVIDIA card and a driver as new as the "
            "installed CuPy, and it cannot start in a process forked from one that used it."
        )
    return gpus or "No NVIDIA card is visible. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."


def obstacle(ordinal: int) -> str | None:
    """Why this GPU cannot be used, or None if it can."""
    gpus = _gpus()
    if isinstance(gpus, str):
        return gpus
    if ordinal >= len(gpus):
        return f"There is no GPU {ordinal}: {len(gpus)} are visible, numbered from 0."
    gpu = gpus[ordinal]
    if (gpu["major"], gpu["minor"]) < OLDEST_CAPABILITY:
        return f"The {gpu['name'].decode()} is older than Turing (compute capability 7.5)."
    return None


def describe_gpus() -> list[str]:
    gpus = _gpus()
    if isinstance(gpus, str):
        return [f"cuda: not usable. {gpus}"]
    return [
        f"cuda:{n}: {obstacle(n) or gpu['name'].decode()}, {gpu['totalGlobalMem'] >> 20:,} MiB"
        for n, gpu in enumerate(gpus)
    ]
