"""The commands, from file to file."""

import csv
import io
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gbdt_gpu
from cli_support import QUICK, SETTINGS, predictions
from gbdt_gpu.cli import main
from gbdt_gpu.cli.writers import write_columns


def table(text):
    return pd.read_csv(io.StringIO(text))


def test_the_commands_agree_with_the_library(frame, run):
    report = run(f"train data.csv --target y -o m {QUICK}")
    assert "Task: regression" in report
    assert "Holdout score on 40 rows: RMSE" in report
    assert "all 200 rows" in report
    X = frame.drop(columns="y")
    expected = gbdt_gpu.GBDTRegressor(**SETTINGS).fit(X, frame["y"]).predict(X)
    assert_array_equal(gbdt_gpu.load("m").predict(X), expected)

    frame.iloc[:, ::-1].to_parquet("data.parquet")
    german = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "utf-8-sig"}
    frame.rename(columns=str.upper).to_csv("german.csv", index=False, **german)
    for file in ("data.csv", "data.parquet", "german.csv"):
        assert_array_equal(predictions(run(f"predict m {file}")), expected)
    rmse = np.sqrt(np.mean((expected - frame["y"]) ** 2))
    assert f"RMSE {rmse:.6g}," in run("evaluate m german.csv")


def test_a_column_is_read_as_it_was_in_training(frame, run):
    frame.to_csv("us.csv", index=False, date_format="%m/%d/%Y")
    run(f"train us.csv --target y -o m --holdout 0 {QUICK}")
    Path("one.csv").write_text("size,code,day\n3,7,03/01/2024\n")
    row = pd.DataFrame({"size": [3], "code": ["7"], "day": [pd.Timestamp("2024-03-01")]})
    assert_array_equal(predictions(run("predict m one.csv")), gbdt_gpu.load("m").predict(row))
    Path("one.csv").write_text("size,code,day\nbig,7,03/01/2024\n")
    assert "'size' should hold numbers" in run("predict m one.csv", status=1)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [3, 5, 9], ["007", "010"]])
def test_classification(frame, run, labels):
    frame["y"] = np.array(labels)[(frame["size"] * len(labels) // 100).astype(int)]
    frame.to_csv("data.csv", index=False)
    assert "Task: classification" in run(f"train data.csv --target y -o m {QUICK}")
    assert gbdt_gpu.load("m").classes_.tolist() == labels
    run("predict m data.csv -o out.parquet --keep day")
    out = pd.read_parquet("out.parquet")
    assert list(out) == ["day", "prediction", *(f"probability_{label}" for label in labels)]
    assert out["prediction"].tolist() == frame["y"].tolist()
    assert_allclose(out.iloc[:, 2:].sum(axis=1), 1)
    assert "accuracy 1," in run("evaluate m data.csv")


def test_task_weight_offset_and_column_options(frame, run):
    frame = frame.assign(
        y=frame.index % 3, w=frame.index % 4, o=frame["size"] / 8, k=frame.index % 5
    )
    frame.to_csv("data.csv")
    flags = "--weight w --offset o --drop day --categorical-features k"
    run(f"train data.csv --target y -o m {flags} {QUICK}")
    X = frame[["size", "code", "k"]]
    model = gbdt_gpu.GBDTRegressor(categorical_features=["k"], **SETTINGS)
    model.fit(X, frame["y"], sample_weight=frame["w"], offset=frame["o"])
    assert gbdt_gpu.load("m").schema_ == model.schema_
    assert_array_equal(predictions(run("predict m data.csv")), model.predict(X, offset=frame["o"]))
    assert "Task: regression" in run(f"train data.csv --target y -o n --task regression {QUICK}")
    assert "weighted by 'w'" in run("evaluate m data.csv")
    X.to_csv("bare.csv", index=False)
    assert "no column named 'o'" in run("predict m bare.csv", status=1)


def test_models_saved_from_python(frame, run):
    X = frame[["size"]].assign(code=frame["code"].map({"7": "NA", "p": " p", "q": "q", "r": "r"}))
    for table in (X, X[["size"]].to_numpy()):
        model = gbdt_gpu.GBDTRegressor(**SETTINGS).fit(table, frame["y"])
        model.save("m")
        pd.DataFrame(table).to_csv("new.csv", index=False)
        assert_array_equal(predictions(run("predict m new.csv")), model.predict(table))


def test_text_stays_text_in_a_spreadsheet(frame, run):
    ids = ["=1+1", "@x", "-5", "a;=b", "=1"] * 40
    frame.assign(y=["+a", "b"] * 100, **{"=id": ids}).to_csv("data.csv", index=False)
    run(f"train data.csv --target y -o m --holdout 0 {QUICK}")
    run("predict m data.csv -o out.csv --keep =id")
    text = Path("out.csv").read_text()
    rows = [row[:2] for row in csv.reader(io.StringIO(text))]
    assert rows[:4] == [["'=id", "prediction"], ["'=1+1", "'+a"], ["'@x", "b"], ["-5", "'+a"]]
    assert '"a;=b"' in text
    assert rows[5][0] == "'=1"


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet", "out.csv.gz"])
def test_written_columns_keep_their_values_and_the_file_its_permissions(tmp_path, name):
    floats = np.array([1.0, 1e-5, 1e300, 1 / 3, -np.inf])
    texts = np.array(["a,\tb", "x\ny", '"', None, "é"], object)
    counts = np.ma.array(np.arange(5), mask=[0, 1, 0, 0, 0])
    (path := tmp_path / name).touch(0o600)
    write_columns([("x", floats), ('a,"b"', texts), ("n", counts), ("yes", floats > 0.5)], path)
    options = {"sep": "\t" if "tsv" in name else ",", "converters": {"x": float}}
    read = pd.read_parquet if "parquet" in name else partial(pd.read_csv, **options)
    found = read(path)
    assert_array_equal(found["x"], floats)
    assert found['a,"b"'].fillna("none").tolist() == [text or "none" for text in texts]
    assert_array_equal(found["n"], [0, np.nan, 2, 3, 4])
    assert found["yes"].tolist() == [True, False, True, False, False]
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train absent.csv --target y -o m", "absent.csv"),
        ("train data.csv --target z -o m", "no column named 'z'. Its columns are 'size'"),
        ("train data.csv --target y -o ./data.csv", "also an input"),
        ("train data.csv --target y -o absent/m", "does not exist"),
        ("train data.csv --target y -o m --drop z", "no column named 'z'"),
        ("train data.csv --target y -o m --weight y", "different columns"),
        ("train data.csv --target y -o m --holdout 1", "--holdout"),
        ("train data.csv --target day -o m", "dates"),
        ("train bad.parquet --target y -o m --learning-rate fast", "learning_rate"),
        ("train data.csv -o m", "Pass --target"),
        ("train data.csv --target y -o m --time code", "--time needs dates or numbers"),
        ("train data.csv --target y -o m --task ranking", "Pass --query"),
        ("train data.csv --target y -o m --query code --task regression", "use --group"),
        ("train data.csv --target y -o m --query code --group day", "within one group"),
        ("train gap.csv --target x -o m --time y", "time 'y' is missing or infinite"),
        ("train gap.csv --target y -o m", "'y' is missing or infinite in data row 2"),
        ("train twice.csv --target y -o m", "more than one column named 'x'"),
        ("train bad.parquet --target y -o m", "Cannot read bad.parquet"),
        ("predict data.csv gap.csv -o m", "data.csv"),
    ],
)
def test_a_failure_is_one_message_and_changes_no_file(frame, run, command, message):
    Path("gap.csv").write_text("x,y\n1,1\n2,NA\n")
    Path("twice.csv").write_text("x,x,y\n1,2,3\n")
    Path("bad.parquet").write_text("x,y\n1,1\n")
    Path("m").write_text("an earlier model")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert re.fullmatch(f"Error: .*{message}.*\n", run(command, status=1))
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_every_parameter_is_an_option(run):
    text = run("train --help")
    for estimator in (gbdt_gpu.GBDTRegressor(), gbdt_gpu.GBDTClassifier(), gbdt_gpu.GBDTRanker()):
        for name in estimator.get_params().keys() - {"callbacks", "cv", "warm_start"}:
            assert re.search(rf"--{name.replace('_', '-')} \S+\s+[^\s\[]", text), name


def test_info(run):
    text = run("info")
    assert f"gbdt-gpu {gbdt_gpu.__version__}" in text
    assert "cpu" in text.lower()


def test_demo_runs_without_duckdb(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    text = run("demo --device cpu")
    assert "Device: cpu" in text
    assert float(re.search(r"accuracy ([\d.]+)", text)[1]) > 0.9


def test_no_frame_library_is_needed(frame):
    code = f"""
import contextlib, sys
from importlib.machinery import PathFinder
find, hidden = PathFinder.find_spec, ("pandas", "polars", "pyarrow")
PathFinder.find_spec = lambda name, *rest: None if name in hidden else find(name, *rest)
from gbdt_gpu.cli import main
assert "duckdb" not in sys.modules
with contextlib.suppress(SystemExit):
    main("train data.csv --target code -o m {QUICK}".split())
main("predict m data.csv -o out.parquet --keep day".split())
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert len(pd.read_parquet("out.parquet")) == len(frame)


def test_predict_does_not_wait_for_scikit_learn(frame, run):
    run(f"train data.csv --target code -o m --holdout 0 {QUICK}")
    code = "import sys; sys.modules['sklearn'] = None; from gbdt_gpu.cli import main; main()"
    command = [sys.executable, "-c", code, "predict", "m", "data.csv"]
    assert subprocess.check_output(command, text=True) == run("predict m data.csv")


def test_rows_without_values_are_reported(frame, run, capsys):
    run(f"train data.csv --target y -o m --holdout 0 {QUICK}")
    Path("new.csv").write_text("size,code,day\n-,,-\n,,\n\n3,p,2024-01-05\n,,\n,,\n")
    with pytest.raises(SystemExit):
        main(["predict", "m", "new.csv"])
    out, err = capsys.readouterr()
    assert len(predictions(out)) == 3
    assert "no values in data row 1 and 1 more" in err
    assert "The 2 empty rows at the end" in err


@pytest.mark.parametrize("twin", ["P", "p.", "\uff50"])
def test_two_spellings_of_a_value(frame, run, capsys, twin):
    train = f"--target y -o m --holdout 0 {QUICK}"
    run(f"train data.csv {train}")
    frame.replace("7", "7.").replace("p", twin).to_csv("new.csv", index=False)
    assert run("predict m new.csv") == run("predict m data.csv")
    frame.replace("q", twin).to_csv("mixed.csv", index=False)
    with pytest.raises(SystemExit):
        main(f"train mixed.csv {train}".split())
    warning = re.search("Warning: Column 'code' keeps (.*) and (.*) apart", capsys.readouterr().err)
    assert set(warning.groups()) == {"'p'", repr(twin)}


def test_every_parquet_type_trains_and_is_kept(frame, run):
    frame = frame.assign(
        zoned=frame["day"].dt.tz_localize("Asia/Tokyo"),
        clock=frame["day"].dt.time,
        raw=frame["code"].str.encode("ascii"),
        count=pd.array([2**62, None] * 100, "Int64"),
        nothing=None,
    )
    frame.to_parquet("data.parquet")
    run(f"train data.parquet --target y -o m --holdout 0 {QUICK}")
    keep = " ".join(f"--keep {name}" for name in frame)
    for out in ("out.csv", "out.parquet"):
        run(f"predict m data.parquet -o {out} {keep}")
        assert predictions(run(f"predict m {out}")) == predictions(Path("out.csv").read_text())


def test_a_model_of_several_targets_predicts_but_is_not_scored(frame, run):
    model = gbdt_gpu.GBDTRegressor(**SETTINGS).fit(frame[["size"]], frame[["y", "size"]])
    model.save("m")
    out = table(run("predict m data.csv"))
    assert list(out) == ["prediction_0", "prediction_1"]
    assert_allclose(out, model.predict(frame[["size"]]))
    assert "several targets" in run("evaluate m data.csv --target y", status=1)


def test_several_quantiles_give_several_columns(frame, run):
    run(f"train data.csv --target y -o m --loss quantile --quantile 0.1,0.9 {QUICK}")
    out = table(run("predict m data.csv"))
    assert list(out) == ["quantile_0.1", "quantile_0.9"]
    assert_allclose(out, gbdt_gpu.load("m").predict(frame.drop(columns="y")))
    miss, levels = frame[["y"]].to_numpy() - out.to_numpy(), np.array([0.1, 0.9])
    report = run("evaluate m data.csv")
    low_loss, _ = np.maximum(levels * miss, (levels - 1) * miss).mean(axis=0)
    assert f"pinball loss for quantile 0.1 {low_loss:.6g}," in report
    assert f"share at or below for quantile 0.9 {np.mean(miss[:, 1] <= 0):.6g}" in report
    assert "--coverage needs" in run("predict m data.csv --coverage 0.5", status=1)


@pytest.mark.parametrize("loss", ["normal", "lognormal"])
def test_a_distribution_gives_its_mean_and_an_interval(frame, run, loss):
    run(f"train data.csv --target y -o m --loss {loss} {QUICK}")
    assert list(table(run("predict m data.csv"))) == ["prediction"]
    assert "calibrated" in run("predict m data.csv --coverage 0.5", status=1)
    run(f"train data.csv --target y -o m --loss {loss} {QUICK} --early-stopping true")
    distribution = gbdt_gpu.load("m").predict_distribution(frame.drop(columns="y"))
    for option, coverage in (("", 0.9), ("--coverage 0.5", 0.5)):
        out = table(run(f"predict m data.csv {option}"))
        assert list(out) == ["prediction", "lower", "upper"]
        assert_allclose(out.T, [distribution.mean(), *distribution.interval(coverage)])
    likelihood = distribution.logpdf(frame["y"]).mean()
    assert f"log-likelihood {likelihood:.6g}," in run("evaluate m data.csv")


def test_a_regression_loss_settles_the_task(frame, run):
    frame.assign(y=frame.index % 3).to_csv("data.csv", index=False)
    report = run(f"train data.csv --target y -o m --loss poisson {QUICK}")
    assert "Task: regression, since the loss is poisson" in report
    assert "deviance" in report
