import contextlib
import functools
import os
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from gbdt_kernels.cuda import cubins, discovery

# Tests start other interpreters, which must import this checkout too.
ROOT = Path(__file__).parents[1]
os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "kernels")])
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # no test may reach the network


class Gpu(NamedTuple):
    machine: object  # the emulated one, or None on a real card

    @property
    def real(self):
        return self.machine is None

    def size(self, emulated, real):
        """The emulator is slow; on a card, a test should fill every multiprocessor."""
        return real if self.real else emulated


def pytest_addoption(parser):
    parser.addoption("--skip-missing", action="store_true", help="skip files that lack a package")
    parser.addoption(
        "--cards", default="h100,turing", help="to emulate: h100, turing, ada, blackwell"
    )


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if collector.config.option.skip_missing and "ModuleNotFoundError" in report.longreprtext:
        reason = report.longreprtext.splitlines()[-1]
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, reason)
    return report


def pytest_generate_tests(metafunc):
    """Run each GPU test on the real card, or else on each emulated one."""
    cards = ["real"] if has_gpu() else metafunc.config.option.cards.split(",")
    if "device" in metafunc.fixturenames:
        on_gpus = [pytest.param(card, marks=pytest.mark.gpu) for card in cards]
        metafunc.parametrize("device", ["cpu", *on_gpus], indirect=True)
    elif "gpu" in metafunc.fixturenames:
        metafunc.parametrize("gpu", cards, indirect=True)


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: uses a real or an emulated GPU")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"gpu", "machine"} & set(item.fixturenames):
            item.add_marker("gpu")


@functools.cache
def has_gpu():
    return discovery.obstacle(0) is None


def opened(card):
    if card in ("cpu", "real"):
        return contextlib.nullcontext()
    pytest.importorskip("numba_cuda")
    from emulator.driver import emulated_gpu

    return emulated_gpu(card)


@pytest.fixture
def gpu(request):
    """Makes `device="cuda"` and `import cupy` work."""
    with opened(request.param) as machine:
        yield Gpu(machine)


@pytest.fixture
def machine():
    """An emulated H100, for tests that change it or watch it."""
    if has_gpu():
        pytest.skip("this process has loaded the real CuPy")
    with opened("h100") as machine:
        yield machine


@pytest.fixture
def new_machine(machine, monkeypatch):
    """As `machine`, but its GPU has never been checked, and "auto" takes it for any table."""
    verdicts = machine.verdicts = {}
    monkeypatch.setattr("gbdt_gpu.backends.self_check._trusted", set())
    monkeypatch.setattr("gbdt_gpu.backends.GPU_WORK_PER_THREAD", 0)
    cache = SimpleNamespace(
        digest=cubins.digest,
        read=verdicts.get,
        write=lambda name, *kept: verdicts.update({name: kept}),
    )
    monkeypatch.setattr("gbdt_gpu.backends.self_check.cubins", cache)
    return machine


@pytest.fixture
def device(request):
    """Runs a test on each backend."""
    with opened(request.param):
        yield "cpu" if request.param == "cpu" else "cuda"
