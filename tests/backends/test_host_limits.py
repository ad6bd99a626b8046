"""The host's memory, and the signals that stop a process."""

import os
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRegressor
from gbdt_gpu.backends import host_memory
from gbdt_gpu.backends.cpu import backend, explainer
from support import problem

MIB = 1 << 20
ROOMY = {
    "proc/meminfo": "MemTotal: 9000000 kB\nMemAvailable:  8000000 kB\nSwapFree:  0 kB\n",
    "proc/self/status": "Name:\tpython\nVmSize:\t  102400 kB\nVmData:\t  51200 kB\n",
    "proc/self/limits": "Max data size    unlimited   unlimited   bytes\n",
    "proc/self/cgroup": "0::/jobs/one\n",
    "sys/fs/cgroup/jobs/one/memory.max": "max\n",
}
# Each leaves 40 MiB.
TIGHT = {
    "the machine": {"proc/meminfo": "MemAvailable: 30720 kB\nSwapFree: 10240 kB\n"},
    "this process's ulimit": {"proc/self/limits": f"Max address space  {140 * MIB}  unlimited\n"},
    "the container's limit": {
        "sys/fs/cgroup/jobs/memory.max": f"{100 * MIB}\n",
        "sys/fs/cgroup/jobs/memory.current": f"{90 * MIB}\n",
        "sys/fs/cgroup/jobs/memory.stat": f"active_file {10 * MIB}\ninactive_file {20 * MIB}\n",
    },
    "container's limit": {  # version 1, with the container's own group mounted at the top
        "proc/self/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{100 * MIB}\n",
        "sys/fs/cgroup/memory/memory.usage_in_bytes": f"{70 * MIB}\n",
        "sys/fs/cgroup/memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {10 * MIB}\n",
    },
}


@pytest.fixture
def limit_to(tmp_path, monkeypatch):
    def install(name):
        for path, text in (ROOMY | TIGHT[name]).items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        monkeypatch.setattr(host_memory, "ROOT", tmp_path)

    return install


@pytest.mark.parametrize("name", TIGHT)
def test_the_tightest_limit_decides(limit_to, name):
    limit_to(name)
    host_memory.require("It", 40 * MIB, "")
    with pytest.raises(MemoryError, match=f"It needs at least 41 MiB .*{name} leaves 40 MiB"):
        host_memory.require("It", 41 * MIB, "")


def test_hopeless_jobs_are_refused_before_they_start(limit_to):
    rows = np.arange(20_000.0)[:, None]
    large = np.broadcast_to(rows, (20_000, 5000))
    model = GBDTRegressor(n_estimators=1).fit(large[:100, :200], rows[:100, 0])
    limit_to("the container's limit")
    jobs = [
        ("The fit", lambda: GBDTRegressor().fit(large, rows[:, 0])),
        ("The fit", lambda: GBDTClassifier(n_estimators=1).fit(rows, rows[:, 0] % 500)),
        ("The Dataset", lambda: Dataset(large)),
        ("The result", lambda: model.shap_interaction_values(large[:1000, :200])),
    ]
    for work, job in jobs:
        with pytest.raises(MemoryError, match=f"{work} needs at least"):
            job()
    assert model.fit(rows, rows[:, 0]).n_iter_ == 1


def test_a_short_wide_table_reserves_no_histograms():
    X = np.random.default_rng(0).random((200, 2000))
    model = GBDTRegressor(n_iter_no_change=1, n_jobs=2)
    model.fit(X[:, :3], X[:, 0])  # compile
    tracemalloc.start()
    model.fit(X, np.random.default_rng(1).random(200))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150 * MIB  # 31 histograms for each of the race's models would take thousands


def test_a_prediction_in_turns_is_the_same(monkeypatch):
    model, X, y = problem("multiclass", 600, n_estimators=8)
    expected = model.fit(X, y).predict_proba(X), model.apply(X)
    pairs = model.shap_interaction_values(X[:50])
    monkeypatch.setattr(explainer, "LEAVES_PER_TURN", 50)
    assert_array_equal(model.shap_interaction_values(X[:50]), pairs)
    calls, bind = [], backend.predict.predict
    monkeypatch.setattr(backend, "WORK_PER_CALL", 768 * 50)
    monkeypatch.setattr(
        backend.predict, "predict", lambda *a, **k: calls.append(a) or bind(*a, **k)
    )
    assert_array_equal(model.predict_proba(X), expected[0])
    assert_array_equal(model.apply(X), expected[1])
    assert len(calls) > 5


@pytest.mark.skipif(sys.platform == "win32", reason="a process there cannot catch SIGTERM")
def test_sigterm_leaves_no_temporary_file(tmp_path):
    script = """
import os, signal, numpy as np
from gbdt_gpu.dataset.streams.spool import BYTES_IN_MEMORY, Spool
from gbdt_gpu.model.atomic import atomic_write
(rows := Spool()).append(np.zeros(BYTES_IN_MEMORY // 4))
with atomic_write(os.environ["TMPDIR"] + "/model") as temporary:
    temporary.write_text("half")
    signal.raise_signal(signal.SIGTERM)
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, check=False)
    assert done.returncode == -signal.SIGTERM
    assert not list(tmp_path.iterdir())
