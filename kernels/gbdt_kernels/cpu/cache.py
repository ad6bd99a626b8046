"""The disk cache of the CPU's compiled kernels: one file, with a checksum, for each signature.

Numba's own cache will not do. It watches only the file that defines a kernel, so it runs stale code
after a rule has changed; it ignores a folder that it cannot write to, as in a container; and it
raises an error on a damaged file or a full disk.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from gbdt_kernels.source import announce_compiling, source_digest

CHECKSUM_BYTES = 32


def cache_folders() -> list[Path]:
    """Where to look for compiled kernels. New ones go to the first folder that takes them."""
    own = Path("gbdt_gpu", f"cpu-{source_digest('cpu')}")
    if numba.config.CACHE_DIR:
        return [numba.config.CACHE_DIR / own]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    beside_source = Path(__file__).parent / "__pycache__"
    return [beside_source, home / own] if os.path.isabs(home) else [beside_source]


class KernelCache(NullCache):
    """The cache of one kernel, as Numba's dispatcher uses it. Any fault is a miss."""

    def __init__(self, function: Any) -> None:
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._file_name(signature, context.codegen())
        for folder in cache_folders():
            with contextlib.suppress(OSError):
                content = (folder / name).read_bytes()
                checksum, payload = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
                if checksum == _checksum(name, payload):
                    rtsys.initialize(context)
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        announce_compiling("CPU")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        name, payload = (
            self._file_name(signature, compiled.codegen),
            pickle.dumps(compiled._reduce()),
        )
        for folder in cache_folders():
            with contextlib.suppress(OSError):
                _write_whole(folder / name, _checksum(name, payload) + payload)
                return

    def _file_name(self, signature: Any, codegen: Any) -> str:
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        key = repr((list(map(str, signature)), codegen.magic_tuple(), versions))
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.kernel"


def _checksum(name: str, payload: bytes) -> bytes:
    """Hash an entry with the source, so that a stale one is replaced like a damaged one."""
    return hashlib.sha256(f"{source_digest('cpu')} {name}".encode() + payload).digest()


def _write_whole(path: Path, content: bytes) -> None:
    """Write a file under another name and then move it, since others may be reading."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
