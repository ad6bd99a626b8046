"""The disk cache of compiled kernels. A damaged, full or read-only one costs only a recompile."""

import contextlib
import functools
import hashlib
import os
import threading
import zipfile
from collections import defaultdict
from importlib import metadata
from pathlib import Path

from gbdt_kernels.cuda.signatures import Build, Cubin
from gbdt_kernels.cuda.workers import compile_elsewhere
from gbdt_kernels.source import announce_compiling, source_digest

# The major version of cuda-bindings chooses between the tools of CUDA 12 and of CUDA 13.
TOOLS = (
    "numba", "numba-cuda", "cuda-bindings", "nvidia-nvvm", "nvidia-nvjitlink",
    "nvidia-cuda-nvcc-cu12", "nvidia-nvjitlink-cu12",
)  # fmt: skip
_compiling: dict[Build, threading.Lock] = defaultdict(threading.Lock)


@functools.cache
def tool_versions() -> dict[str, str]:
    """The version of each installed package that has a part in compiling."""
    installed = [name for name in TOOLS if any(metadata.distributions(name=name))]
    return {name: metadata.version(name) for name in installed}


def digest(*facts: object) -> str:
    """A short name for some facts."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]


def cache_folder() -> Path:
    """The folder for this source's kernels, as these tools compile them."""
    home = Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"))
    return home / "gbdt_gpu" / digest(source_digest("cuda"), tool_versions())


def read(name: str) -> tuple[bytes, str] | None:
    """The content and label that `write` kept under this name, unless they are lost or damaged."""
    try:
        with zipfile.ZipFile(cache_folder() / f"{name}.zip") as archive:  # which has checksums
            return archive.read("content"), archive.read("label").decode()
    except (OSError, KeyError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile):
        return None


def write(name: str, content: bytes, label: str) -> None:
    """Keep something for later processes, if there is room."""
    with contextlib.suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(cache_folder() / f"{name}.zip", "w") as archive:
            archive.writestr("content", content)
            archive.writestr("label", label)


@functools.cache
def cubin_for(build: Build, output: str = "cubin") -> Cubin:
    """Read a kernel from the cache, or else compile it. `output` may also be "ptx"."""
    name = f"{build.kernel}-{digest(build.kernel.threads, *build[1:])}.{output}"
    with _compiling[build]:
        if kept := read(name):
            return Cubin(*kept)
        announce_compiling("GPU")
        cubin = compile_elsewhere(build, output)
        write(name, *cubin)
    return cubin
