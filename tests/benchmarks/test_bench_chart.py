"""The README's chart shows what a race measured."""

import json
import runpy
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[2] / "bench"


@pytest.fixture(autouse=True)
def on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)


def test_a_bar_is_a_geometric_mean_over_regimes():
    from chart import OTHER, speeds

    regimes = [
        {"gbdt_gpu": 1, "lightgbm": 2, "xgboost": 1, "sklearn": 4},
        {"gbdt_gpu": 1, "lightgbm": 8, "sklearn": 9, "catboost": 4},
    ]
    bars = speeds([{"labels": ["tall"], "seconds": seconds} for seconds in regimes])
    assert bars == {"tall": pytest.approx({"gbdt_gpu": 4, "LightGBM": 1, OTHER: 1})}


def test_a_race_becomes_a_chart(tmp_path, monkeypatch, capsys):
    import cases
    import timing

    monkeypatch.setattr("workloads.TEST_ROWS", 2000)
    case = cases.synthetic("small", 0.02, device="cpu", n_jobs=1, n_estimators=3)
    race = timing.Race("A race", ["Table"])
    race.run(["small (1,000 x 50)"], case, ["lightgbm", "sklearn"])
    losses = [float(line.split("|")[5]) for line in capsys.readouterr().out.splitlines()[-3:]]
    assert losses == pytest.approx([losses[0]] * 3, rel=0.02)

    race.save(results := tmp_path / "results.json")
    (saved,) = json.loads(results.read_text())["cases"]
    assert set(saved["seconds"]) == {"gbdt_gpu", "lightgbm", "sklearn"}
    monkeypatch.setattr(sys, "argv", ["chart.py", str(results), str(tmp_path / "speed.svg")])
    runpy.run_path(str(BENCH / "chart.py"), run_name="__main__")
    assert "Fastest other peer" in (tmp_path / "speed.svg").read_text()
