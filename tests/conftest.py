import contextlib
import functools
import os
from pathlib import Path
from typing import NamedTuple

import pytest

from gbdt_kernels.cuda import discovery

# Tests start other interpreters, which must import this checkout too.
ROOT = Path(__file__).parents[1]
os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "kernels")])


class Gpu(NamedTuple):
    real: bool

    def size(self, emulated, real):
        """Emulated threads are slow; on a card, a test should fill many blocks."""
        return real if self.real else emulated


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: uses the `gpu` fixture")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.fixturenames:
            item.add_marker("gpu")


@pytest.fixture(autouse=True)
def read_by_column(monkeypatch):
    """Or the tests' small frames would all take the path for a few rows."""
    monkeypatch.setattr("gbdt_gpu.tables.table.FEW_ROWS", 8)


@functools.cache
def has_gpu():
    return discovery.obstacle(0) is None


@pytest.fixture
def gpu():
    """Makes `device="cuda"` and `import cupy` work: on a card if there is one, else emulated."""
    if has_gpu():
        context = contextlib.nullcontext()
    else:
        pytest.importorskip("numba_cuda")
        from emulator.driver import emulated_gpu

        context = emulated_gpu()
    with context:
        yield Gpu(has_gpu())


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test once on each backend."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param
