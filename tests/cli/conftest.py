import numpy as np
import pandas as pd
import pytest

from gbdt_gpu.cli import main


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": rng.integers(0, 400, 200) / 4,
            "code": rng.choice(["7", "p", "q", "r"], 200),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, 200), "D"),
        }
    )
    frame["y"] = frame["size"] + 50 * (frame["code"] == "7") + frame["day"].dt.day_of_year
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def run(capsys):
    def run(command, status=0):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return err if status else out

    return run
