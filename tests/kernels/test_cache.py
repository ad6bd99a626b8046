"""A damaged, full or read-only cache of CPU kernels costs a recompile, and never an error."""

import errno
from pathlib import Path

import numba
import numpy as np
import pytest

from gbdt_kernels.cpu import cache
from gbdt_kernels.cpu.compiler import kernel


def double(values):
    for at in range(len(values)):
        values[at] *= 2


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return cache.cache_folders()[0]


def compiles():
    """Run the kernel as a new process would, and say whether it had to be compiled."""
    fresh, values = kernel(double), np.ones(3)
    fresh(values)
    assert values.tolist() == [2, 2, 2]
    return not fresh.stats.cache_hits


def fail_to_write(monkeypatch, code):
    write_bytes = Path.write_bytes

    def write_half(path, content):
        write_bytes(path, content[: len(content) // 2])
        raise OSError(code, "refused")

    monkeypatch.setattr(Path, "write_bytes", write_half)


DAMAGE = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[:-10],
    "one bit": lambda content: content[:500] + bytes([content[500] ^ 1]) + content[501:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_replaced(folder, damage):
    assert [compiles(), compiles()] == [True, False]
    (file,) = folder.iterdir()
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    fail_to_write(monkeypatch, errno.ENOSPC)
    assert [compiles(), compiles()] == [True, True]
    assert not list(folder.iterdir())


def test_a_folder_that_became_read_only_is_still_read(folder, monkeypatch):
    assert compiles()
    fail_to_write(monkeypatch, errno.EROFS)
    assert not compiles()


def test_the_next_folder_serves_if_one_cannot_be_made(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "cache_folders", lambda: [tmp_path / "file" / "a", tmp_path / "b"])
    assert [compiles(), compiles()] == [True, False]


def test_other_source_is_never_run(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_folders", lambda: [tmp_path])
    assert compiles()
    monkeypatch.setattr(cache, "source_digest", lambda package: "edited")
    assert compiles()
    assert len(list(tmp_path.iterdir())) == 1


def test_a_kernel_may_call_one_that_came_from_the_cache(folder):
    compiles()
    inner = kernel(double)

    @kernel
    def quadruple(values):
        inner(values)
        inner(values)

    quadruple(values := np.ones(2))
    assert inner.stats.cache_hits
    assert values.tolist() == [4, 4]
    assert "declare i32 @_ZN" not in quadruple.inspect_llvm(quadruple.signatures[0])
