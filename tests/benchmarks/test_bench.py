"""Each benchmark runs at a tiny size, and gives its peers settings that match ours."""

import functools
import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support import derivable

pytest.importorskip("psutil")
BENCH = Path(__file__).parents[2] / "bench"
PEERS = "--peers lightgbm xgboost"


@pytest.fixture
def bench(monkeypatch, capsys):
    monkeypatch.syspath_prepend(BENCH)
    monkeypatch.setattr("workloads.TEST_ROWS", 2400)

    def bench(command):
        script, *arguments = command.split()
        monkeypatch.setattr(sys, "argv", [script, *arguments, "--threads", "1"])
        runpy.run_path(str(BENCH / script), run_name="__main__")
        return capsys.readouterr().out

    return bench


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(300), "kind": rng.choice(["a", "b"], 300)})
    frame["target"] = 1 + frame["x"] + (frame["kind"] == "a") + rng.random(300)
    frame.assign(split=["train", "train", "test"] * 100).to_parquet("toy.parquet")
    Path("datasets.json").write_text(json.dumps({"toy": {"task": "regression"}}))
    recorded = {"toy": {"default": {"catboost": {"score": 0.3, "fit_seconds": 1.0}}}}
    Path("peer_scores.json").write_text(json.dumps({"scores": recorded}))


def last_cells(report, marker="**gbdt_gpu**"):
    """The last number in each of the product's rows."""
    assert "failed" not in report
    lines = [line for line in report.splitlines() if marker in line]
    return [float(line.strip("| ").split("|")[-1].replace(",", "")) for line in lines]


def test_fit():
    # It forks, which would hang LightGBM in a process that has already used it.
    options = f"--tables rank_uneven --regimes depth8 --scale 0.008 --rounds 3 {PEERS}"
    command = [sys.executable, BENCH / "fit.py", *options.split(), "--threads", "1"]
    report = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert last_cells(report) == pytest.approx([1], abs=0.15)
    assert "| xgboost |" in report


def test_sweep():
    options = ["--only", "skewed|3 classes|poisson", "--scale", "0.01", "--seed", "1"]
    command = [sys.executable, BENCH / "sweep.py", *options, "--threads", "1"]
    report = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    speed_ups = last_cells(report, "| lightgbm |") + last_cells(report, "| xgboost |")
    assert len(speed_ups) == 3
    assert "| regression |" in report
    assert "Crowded cores" in report


def test_small(bench):
    report = bench("small.py --scale 0.02 --peers lightgbm")
    assert len(last_cells(report)) == 12
    assert "| TF-IDF | 80 |" in report
    assert "A default fit of digits" in report


def test_sparse():
    options = "--rows 4000 --columns 300 --density 0.02 --values counts --frequencies zipf"
    command = [sys.executable, BENCH / "sparse_tables.py", *options.split(), "--rounds", "3"]
    report = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert last_cells(report) == pytest.approx([1], abs=0.02)


def test_real(bench, folder):
    assert last_cells(bench("real.py . --rounds 10 --times 2")) == pytest.approx([1, 1], abs=0.05)
    assert last_cells(bench("real.py . --defaults"), "| toy |") == pytest.approx([1], abs=0.3)


def test_features(bench):
    report = bench(f"features.py --rows 240 --rounds 2 --repeats 1 {PEERS}")
    assert last_cells(report) == pytest.approx([1] * 14, abs=0.25)
    assert report.count("% |") == 3
    assert len(last_cells(report, "cross_validate")) == 1


def test_distributions(bench, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "ngboost", None)
    log_likelihoods = last_cells(bench("features.py --parts distributions --folder ."))
    assert log_likelihoods == pytest.approx([-0.3, -0.3], abs=0.5)


def test_text(bench, folder):
    X, _ = derivable(200)
    pd.DataFrame({"text": X.note, "label": X.note.str.contains("w1")}).to_csv("notes.csv")
    assert min(last_cells(bench("text.py notes.csv"), "notes")) > 0.8


def test_predict(bench):
    report = bench("predict.py --tables tall --rounds 2 --rows 500 --train-rows 500 --repeats 1")
    assert len(last_cells(report, "| tall |")) == 1 + 3 * 4


def test_explain(bench):
    report = bench("explain.py --table small --regimes leaves31 --trees 2 --rows 500 --seconds 0")
    assert len(last_cells(report, "| leaves31 |")) == 3


def test_command_line(bench):
    report = bench("command_line.py --rows 500 --rounds 2 --formats csv --repeats 1")
    assert len(last_cells(report, "| csv |")) == 2


def test_serving(bench):
    report = bench("serving.py --rounds 2 --rows 200 --repeats 1")
    assert len(last_cells(report, "gbdt_gpu.runtime**")) == 1


def test_startup(bench):
    assert len(last_cells(bench("startup.py --repeats 1 --no-compile"))) == 1


def test_sampling_by_gradient(bench):
    report = bench("sampling.py --rows 3000 --columns 4 --shares 0.5 --rounds 4 --leaves 4")
    assert len(last_cells(report, "| 0.5 |")) == 2


def test_many_classes(monkeypatch, capsys):
    monkeypatch.syspath_prepend(BENCH)
    monkeypatch.setattr(sys, "argv", ["many_classes.py", "--rows", "60", "--classes", "3"])
    runpy.run_path(str(BENCH / "many_classes.py"), run_name="__main__")
    assert len(last_cells(capsys.readouterr().out, "| 60 |")) == 2


def test_a_clusters_speed_traffic_and_estimate(bench, monkeypatch):
    distributed = pytest.importorskip("distributed")
    in_threads = functools.partial(distributed.LocalCluster, processes=False)  # which start at once
    monkeypatch.setattr(distributed, "LocalCluster", in_threads)
    tiny = "--scale 0.0002 --rounds 2"
    assert len(last_cells(bench(f"cluster.py {tiny} --peers"), "| leaves31 |")) == 3
    report = bench(f"cluster_traffic.py {tiny} --workers 2 3 --estimate 0.0002")
    *bits, on_two, on_three = last_cells(report, "| leaves31 |")
    assert [1 < each < 64 for each in bits] == [True, True]
    assert 0 < on_two <= 2
    assert 0 < on_three <= 3


def test_a_clusters_memory(bench, monkeypatch):
    distributed = pytest.importorskip("distributed")
    in_threads = functools.partial(distributed.LocalCluster, processes=False)
    monkeypatch.setattr(distributed, "LocalCluster", in_threads)
    report = bench("cluster_memory.py --rows 1600 --workers 2 8 --fits fixed")
    assert len(last_cells(report, "| fixed |")) == 2
