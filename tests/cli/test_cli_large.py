"""Files that are read in many batches, and folders of them."""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gbdt_gpu
from cli_support import QUICK, SETTINGS, predictions
from gbdt_gpu.cli.readers import database, delimited, stored
from gbdt_gpu.dataset.streams import spool


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(stored, "CELLS_PER_BATCH", 1)
    monkeypatch.setattr(stored, "LEAST_ROWS", 37)
    monkeypatch.setattr(database, "CELLS_IN_HAND", 450)
    monkeypatch.setattr(database, "_FEW_ROWS", 0)
    monkeypatch.setattr(delimited, "_LEAST_ROWS", 0)
    monkeypatch.setattr(spool, "BYTES_IN_MEMORY", 100)
    monkeypatch.setattr("gbdt_gpu.binning.fitting.SAMPLE_ROWS", 100)


def test_batches_give_the_model_of_the_rows_in_time_order(frame, run):
    frame = frame.assign(w=frame.index % 4, size=frame["size"].mask(frame.index % 9 == 0))
    frame.to_csv("data.csv", index=False)
    run(f"train data.csv --target y --weight w --time day -o m {QUICK}")
    rows, names = frame.sort_values("day", kind="stable"), ["size", "code", "day"]
    model = gbdt_gpu.GBDTRegressor(**SETTINGS).fit(rows[names], rows["y"], rows["w"])
    expected = model.predict(frame[names])
    assert_array_equal(predictions(run("predict m data.csv")), expected)
    rmse = np.sqrt(np.average((expected - frame["y"]) ** 2, weights=frame["w"]))
    assert f"RMSE {rmse:.6g}," in run("evaluate m data.csv")


def test_a_folder_of_parquet_files_is_one_table(frame, run):
    frame = frame.assign(year=frame.index // 100 + 9, land=np.repeat(["a b", "c"], 100))
    frame.to_parquet("whole.parquet")
    for number in range(20):
        part = frame[10 * number : 10 * number + 10]
        folder = Path("parts", f"year={part['year'].max()}", f"land={part['land'].max()}")
        folder.mkdir(parents=True, exist_ok=True)
        part = part.drop(columns=["year", "land"]).iloc[:, :: -1 if number == 3 else 1]
        part.to_parquet(folder / f"part-{number + 5}.parquet", index=False)
    outputs = [
        run(f"train {file} --target y -o m {QUICK}") + run(f"predict m {file} --keep year")
        for file in ("whole.parquet", "parts")
    ]
    assert outputs[0] == outputs[1]
    assert "inside the input's folder" in run("predict m parts -o parts/out.parquet", status=1)
    frame[["y"]].to_parquet("parts/z.parquet")
    assert "z.parquet have different columns" in run("evaluate m parts", status=1)


def test_no_temporary_file_is_left(frame, run, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    Path("ragged.csv").write_text("x,y\n1,2\n3\n")
    run(f"train data.csv --target y -o m --holdout 0 {QUICK}")
    run("train data.csv --target z -o m", status=1)
    run("train ragged.csv --target y -o m", status=1)
    assert not list(scratch.iterdir())


def test_the_table_is_not_held(frame, run, monkeypatch):
    """This sees NumPy's and Python's memory, and bench/stream.py sees DuckDB's too."""
    monkeypatch.setattr(stored, "LEAST_ROWS", 2048)
    monkeypatch.setattr(database, "CELLS_IN_HAND", 100_000)
    wide = pd.DataFrame(np.random.default_rng(0).random((50_000, 64))).add_prefix("x")
    wide.to_parquet("wide.parquet")
    train = f"train wide.parquet --target x0 -o m --holdout 0 --max-leaf-nodes 2 {QUICK}"
    for command in (train, "evaluate m wide.parquet"):
        run(command)  # loads the kernels
        tracemalloc.start()
        try:
            run(command)
            assert tracemalloc.get_traced_memory()[1] < 0.6 * 8 * wide.size
        finally:
            tracemalloc.stop()


def test_one_batch_of_numbers_gives_the_model_of_many(frame, run, monkeypatch):
    gaps = frame["size"].mask(frame.index % 9 == 0)
    frame.assign(size=gaps, code=frame.index % 5, day=gaps > 50).to_csv("data.csv", index=False)
    train = f"train data.csv --target y --categorical-features code -o m {QUICK}"
    many = run(train) + run("predict m data.csv"), gbdt_gpu.load("m").schema_
    monkeypatch.setattr(stored, "LEAST_ROWS", 2048)
    assert (run(train) + run("predict m data.csv"), gbdt_gpu.load("m").schema_) == many
