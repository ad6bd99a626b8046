"""A GPU proves itself first. If it cannot start, compile or agree, "auto" takes the CPU."""

import sys
import warnings

import pytest
from sklearn.base import clone

from emulator.machine import CudaError
from gbdt_gpu.backends import open_backend, self_check
from gbdt_kernels.cuda import cubins
from gbdt_kernels.cuda.errors import DeviceError
from support import problem, saved_bytes

MODEL, X, Y = problem("squared_error", 200, n_estimators=1, max_leaf_nodes=3)


def fit(device, **parameters):
    return clone(MODEL).set_params(device=device, **parameters).fit(X, Y)


def assert_falls_back(cause, **parameters):
    with pytest.warns(UserWarning, match=cause) as caught:
        model = fit("auto", **parameters)
    assert "runs on the CPU" in str(caught[0].message)
    assert model.device_ == "cpu"
    assert saved_bytes(model) == saved_bytes(fit("cpu", **parameters))
    with pytest.raises((RuntimeError, MemoryError), match=cause):
        fit("cuda", **parameters)


@pytest.fixture
def checked(monkeypatch):
    """Fills with the name of each backend that runs the check."""
    names, fingerprint = [], self_check.fingerprint
    monkeypatch.setattr(
        self_check,
        "fingerprint",
        lambda backend: names.append(backend.name) or fingerprint(backend),
    )
    return names


def test_the_known_fingerprint_is_the_cpus():
    with open_backend("cpu", 2) as backend:
        assert self_check.fingerprint(backend) == self_check.CPU_FINGERPRINT


def test_every_card_gives_the_fingerprint(gpu):
    with open_backend("cuda:0", 2) as backend:
        assert self_check.fingerprint(backend) == self_check.CPU_FINGERPRINT


def test_a_card_is_checked_once_for_each_driver(new_machine, checked):
    for driver, expected in [(13000, 1), (13000, 1), (13010, 2)]:
        new_machine.driver_version = driver
        self_check._trusted.clear()  # as in a new process
        assert fit("auto").device_ == fit("cuda").device_ == "cuda:0"
        assert checked == ["cuda:0"] * expected


def test_an_outdated_fingerprint_does_not_condemn_a_card(new_machine, checked, monkeypatch):
    monkeypatch.setattr(self_check, "CPU_FINGERPRINT", "outdated")
    assert fit("auto").device_ == "cuda:0"
    assert checked == ["cuda:0", "cpu"]


@pytest.mark.parametrize("lost", ["scan.scan_cells", "leaves.add_values", "prediction.predict"])
def test_a_card_that_differs_is_not_used_until_it_agrees(new_machine, checked, lost):
    new_machine.runs = lambda kernel: kernel != lost
    assert_falls_back("did not give the CPU's results")
    assert checked == ["cuda:0", "cpu"]
    new_machine.runs = lambda kernel: True
    self_check.ensure_trusted(0, 1, again=True)
    assert fit("auto").device_ == "cuda:0"


@pytest.mark.parametrize(("status", "cause"), [(46, "exclusive mode"), (2, "out of memory")])
def test_a_card_that_cannot_start_now_may_later(new_machine, status, cause):
    new_machine.refusals[0] = CudaError(status, "refused")
    assert_falls_back(cause)
    assert not new_machine.verdicts
    new_machine.refusals.clear()
    assert fit("auto").device_ == "cuda:0"
    self_check._trusted.clear()
    new_machine.refusals[0] = CudaError(status, "refused")
    assert_falls_back(cause)


def test_an_old_driver_is_named(new_machine):
    new_machine.driver_version = 12040
    assert_falls_back("needs a driver as new as")


@pytest.mark.parametrize("absent", ["card", "driver", "cupy"])
def test_auto_is_silent_where_no_gpu_is_expected(new_machine, monkeypatch, absent):
    new_machine.count, new_machine.driver_version = absent != "card", 13000 * (absent != "driver")
    with warnings.catch_warnings(action="error"), monkeypatch.context() as patch:
        if absent == "cupy":
            patch.setitem(sys.modules, "cupy", None)
        assert fit("auto").device_ == "cpu"
        with pytest.raises(RuntimeError, match="nvidia-smi"):
            fit("cuda")


@pytest.mark.parametrize("broken", ["plan.plan_waves", "rows.each_row-tweedie"])
def test_a_kernel_that_does_not_compile(new_machine, monkeypatch, broken):
    """The second is not among the checked ones, so it fails in the middle of the fit."""
    compile_kernel = cubins.cubin_for

    def fail(build):
        if str(build.kernel).startswith(broken):
            raise DeviceError("nvJitLink says: no.")
        return compile_kernel(build)

    monkeypatch.setattr(cubins, "cubin_for", fail)
    monkeypatch.setattr("gbdt_kernels.cuda.device._functions", {})
    monkeypatch.setattr(sys.modules[__name__], "Y", abs(Y))
    assert_falls_back("nvJitLink says", loss="tweedie")
