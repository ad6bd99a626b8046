"""Pipes, compression, other formats and signals, and what a file's layout means to a command."""

import bz2
import gzip
import lzma
import os
import signal
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import gbdt_gpu
from cli_support import QUICK, SETTINGS, predictions

TRAIN = f"--target y -o m --holdout 0 {QUICK}"
PROGRAM = [sys.executable, "-m", "gbdt_gpu"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs named pipes and signals")


@pytest.fixture
def expected(frame, run):
    """What `predict` prints for data.csv, with the model m."""
    run(f"train data.csv {TRAIN}")
    return run("predict m data.csv")


@posix
@pytest.mark.parametrize("name", ["long.csv", "long.csv.gz", "long.parquet"])
def test_a_named_pipe_is_read_whole(frame, run, expected, name):
    long = pd.concat([frame] * 20)  # more than a pipe holds
    long.to_parquet(name) if "parquet" in name else long.to_csv(name, index=False)
    os.mkfifo("pipe")
    content = Path(name).read_bytes()
    writer = threading.Thread(target=Path("pipe").write_bytes, args=[content], daemon=True)
    writer.start()
    assert predictions(run("predict m pipe")) == predictions(expected) * 20
    writer.join()


@posix
def test_standard_input_to_the_end_of_a_log(frame, expected):
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        command = [*PROGRAM, "predict", "m", "-", "-o", "/dev/stdout"]
        subprocess.run(command, input=Path("data.csv").read_bytes(), stdout=log, check=True)
    assert Path("log").read_text() == "earlier\n" + expected


@posix
def test_an_open_file_is_appended_to(run, expected):
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        run(f"predict m data.csv -o /dev/fd/{log.fileno()}")
    assert Path("log").read_text() == "earlier\n" + expected


def test_an_output_has_the_format_of_its_name_or_is_refused(run, expected):
    assert run("predict m data.csv -o -") == expected
    run("predict m data.csv -o out.tsv.gz --keep code")
    assert gzip.decompress(Path("out.tsv.gz").read_bytes()).startswith(b'"code"\t"prediction"\n')
    for name in ("x.xlsx", "x.json", "x.csv.bz2", "x.parquet.gz", "x.html"):
        assert "cannot write a" in run(f"predict m data.csv -o {name}", status=1)
    assert "cannot write a .pdf" in run("report m data.csv -o x.pdf", status=1)
    assert "Name a file" in run("train data.csv --target y -o -", status=1)
    assert {path.name for path in Path().iterdir()} == {"data.csv", "m", "out.tsv.gz"}


@pytest.mark.parametrize("library", [gzip, bz2, lzma])
def test_compressed_files(run, expected, library):
    Path("packed").write_bytes(packed := library.compress(Path("data.csv").read_bytes()))
    assert run("predict m packed") == expected
    Path("packed").write_bytes(packed[:-20])
    assert "Cannot decompress packed" in run("predict m packed", status=1)


def test_a_format_is_known_by_its_content(frame, run, expected):
    frame.to_parquet("table")
    assert run("predict m table") == expected
    with zipfile.ZipFile("book.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
    frame.to_feather("feather")
    frame.drop(columns="day").to_json("json", orient="records", lines=True)
    for name, cause in {"book.xlsx": "Excel", "feather": "Feather", "json": "JSON"}.items():
        assert cause in run(f"predict m {name}", status=1)


@posix
@pytest.mark.parametrize("number", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_temporary_file(frame, tmp_path, number):
    (scratch := tmp_path / "scratch").mkdir()
    os.mkfifo("pipe")
    # Under nohup, the command would inherit an ignored signal.
    code = f"import signal as s, gbdt_gpu.cli as c; s.signal(s.{number}, s.SIG_DFL); c.main()"
    command = [sys.executable, "-c", code, "train", "pipe", *TRAIN.split()]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        # Closing the pipe wakes the command, should the signal come just before it starts to read.
        with open("pipe", "w"):
            assert list(scratch.iterdir())  # it is copying the pipe
            process.send_signal(signal.Signals[number])
        assert process.wait() == 128 + signal.Signals[number]
    assert not list(scratch.iterdir())


def test_a_saved_index_is_no_feature(frame, run):
    frame = frame.sort_values("y")
    frame.to_parquet("plain.parquet")
    frame.set_index([frame.index.rename("id"), "code"]).to_parquet("named.parquet")
    frame.to_csv("once.csv")
    pd.read_csv("once.csv").to_csv("twice.csv")
    for name in ("plain.parquet", "twice.csv", "named.parquet"):
        run(f"train {name} {TRAIN}")
        assert set(gbdt_gpu.load("m").schema_.names) - {"code"} == {"size", "day"}
    assert run("predict m named.parquet --keep id").split()[1].startswith(f"{frame.index[0]},")


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns", "polars"])
def test_parquet_durations_are_read_as_in_python(frame, run, unit):
    X = pd.DataFrame({"wait": pd.to_timedelta(frame["size"].mask(frame.index == 3) * 4, "h")})
    model = gbdt_gpu.GBDTRegressor(**SETTINGS).fit(X, frame["y"])
    model.save("python")
    if unit == "polars":
        pl.from_pandas(X.assign(y=frame["y"])).write_parquet("data.parquet")
    else:
        X.astype(f"m8[{unit}]").assign(y=frame["y"]).to_parquet("data.parquet")
    run(f"train data.parquet {TRAIN}")
    run("predict m data.parquet --keep wait -o kept.csv")
    assert gbdt_gpu.load("m").schema_ == model.schema_
    for command in ("python data.parquet", "m data.parquet", "m kept.csv"):
        assert_array_equal(predictions(run(f"predict {command}")), model.predict(X))


def test_a_model_without_names_needs_no_header(frame, run):
    X = np.column_stack([frame["size"], frame.index % 7])
    X[0, 1] = np.nan
    model = gbdt_gpu.GBDTRegressor(**SETTINGS).fit(X, frame["y"])
    model.save("m")
    table = pd.DataFrame(X)
    np.savetxt("numpy.csv", X, delimiter=",")
    table.to_csv("bare.csv", header=False, index=False, sep=";", decimal=",")
    table.to_csv("named.csv", header=["a", "b"], index=False)
    table.to_csv("numbered.csv", index=False)
    table.to_csv("indexed.csv")
    for name in ("numpy", "bare", "named", "numbered", "indexed"):
        assert_array_equal(predictions(run(f"predict m {name}.csv")), model.predict(X))
    Path("either.csv").write_text("0,1\n2,3\n")
    assert "a header or data" in run("predict m either.csv", status=1)


def test_an_empty_line_of_one_column_gets_its_prediction(frame, run):
    run(f"train data.csv --drop code --drop day {TRAIN}")
    Path("new.csv").write_text("size\n3\n\n90\n\n")
    rows = pd.DataFrame({"size": [3, np.nan, 90]})
    assert_array_equal(predictions(run("predict m new.csv")), gbdt_gpu.load("m").predict(rows))


def test_classes_that_differ_only_in_case_keep_their_names(frame, run):
    labels = ["A", "a", "b" * 200]
    frame.assign(y=np.resize(labels, 200)).to_csv("data.csv", index=False)
    run(f"train data.csv {TRAIN}")
    run("predict m data.csv -o out.parquet")
    names = ["prediction", *(f"probability_{label}" for label in labels)]
    assert list(pd.read_parquet("out.parquet")) == pl.read_parquet("out.parquet").columns == names


def test_a_model_remembers_units_and_centuries(frame, run):
    born = pd.to_datetime([f"{1900 + size // 2 + 40:.0f}-01-15" for size in frame["size"]])
    X = pd.DataFrame({"area": frame.index % 50, "born": born})
    saved = {"area": [f"{x} m2" for x in X["area"]], "born": born.strftime("%m/%d/%y")}
    pd.DataFrame(saved).assign(y=[f"USD {y}" for y in frame["y"]]).to_csv("data.csv", index=False)
    assert "Task: regression" in run(f"train data.csv {TRAIN}")
    model = gbdt_gpu.GBDTRegressor(**SETTINGS).fit(X, frame["y"])
    assert_array_equal(predictions(run("predict m data.csv")), model.predict(X))
    row = pd.DataFrame({"area": [3], "born": [pd.Timestamp("1928-01-02")]})
    Path("one.csv").write_text("area,born\n3,01/02/28\n")
    assert_array_equal(predictions(run("predict m one.csv")), model.predict(row))
    Path("one.csv").write_text("area,born\n3 ft2,01/02/28\n")
    assert "'3 ft2', but its unit in training was 'm2'" in run("predict m one.csv", status=1)


def test_a_model_of_release_0_2_keeps_its_century(frame, run):
    X = pd.DataFrame({"due": pd.date_range("2035-01-15", periods=200, freq="30D")})
    model = gbdt_gpu.GBDTRegressor(**SETTINGS).fit(X, frame.index)
    model.metadata_["command_line"] = {"delimiter": ",", "conventions": {}, "missing": None}
    model.save("m")
    X.to_csv("new.csv", index=False, date_format="%m/%d/%y")
    assert_array_equal(predictions(run("predict m new.csv")), model.predict(X))


def test_a_target_that_could_be_two_things_is_a_question(frame, run):
    frame.assign(y=np.random.default_rng(0).poisson(3, 200)).to_csv("counts.csv", index=False)
    assert "counts or classes" in run(f"train counts.csv {TRAIN}", status=1)
    assert "Task: classification" in run(f"train counts.csv --loss log_loss {TRAIN}")
    frame.assign(y=[f"about {y}" for y in frame["y"]]).to_csv("words.csv", index=False)
    assert "differs in most rows" in run(f"train words.csv {TRAIN}", status=1)
