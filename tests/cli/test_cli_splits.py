"""Groups, time and queries at the command line, and SVMlight files."""

import io
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import gbdt_gpu
from cli_support import QUICK, SETTINGS, predictions
from gbdt_gpu.training import search


@pytest.fixture
def frame(tmp_path, monkeypatch):
    """Thirty groups of ten rows in shuffled order, with two groups on each day."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    group = rng.permutation(300) // 10
    frame = pd.DataFrame(
        {
            "x": rng.integers(0, 50, 300) / 2,
            "who": [f"p{each}" for each in group],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(group // 2, "D"),
            "y": group + rng.random(300),  # its whole part gives a row's group away
        }
    )
    frame["grade"] = (frame["x"] // 7).astype(int)
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def internal_splits(monkeypatch):
    """The groups on each side of every split that a fit makes for early stopping."""
    sides, make_splits = [], search.internal_splits

    def recording(context, data, most):
        found = make_splits(context, data, most)
        sides.extend(set(data.y[rows, 0].astype(int).tolist()) for rows in found[-1])
        return found

    monkeypatch.setattr(search, "internal_splits", recording)
    return sides


@pytest.mark.parametrize("flags", ["--group who", "--time day", "--time day --group who"])
def test_groups_and_time_govern_every_split(frame, run, internal_splits, flags):
    report = run(f"train data.csv --target y -o m {flags} --early-stopping true {QUICK}")
    trial, trial_held, final, final_held = internal_splits
    holdout = set(range(30)) - trial - trial_held
    assert len(holdout) == 6
    assert not trial & trial_held
    assert not final & final_held
    assert len(final | final_held) == 30
    if "--time" in flags:
        assert max(trial) < min(trial_held) <= max(trial_held) < min(holdout)
        assert final_held == {26, 27, 28, 29}
        assert "the latest 60 rows" in report
    names = gbdt_gpu.load("m").schema_.names
    assert "day" in names
    assert ("who" in names) == ("--group" not in flags)


def test_rows_of_zero_weight_do_not_move_the_split(frame, run, internal_splits):
    frame.assign(w=frame["y"] >= 10).to_csv("data.csv", index=False)
    flags = "--time day --weight w --holdout 0 --early-stopping true --validation-fraction 0.3"
    run(f"train data.csv --target y -o m {flags} {QUICK}")
    assert internal_splits == [set(range(10, 24)), set(range(24, 30))]


def test_splits_that_cannot_be_made(frame, run):
    late = np.where(frame["y"] > 29, "new", np.where(frame["x"] > 9, "a", "b"))
    frame.assign(one=1, late=late).to_csv("data.csv", index=False)
    train = f"train data.csv -o m {QUICK}"
    assert "too few groups" in run(f"{train} --target y --group one")
    assert "the same time" in run(f"{train} --target y --time one", status=1)
    assert "the latest 50 rows" in run(f"{train} --target late --time day")


def test_ranking_agrees_with_the_library(frame, run):
    report = run(f"train data.csv --target grade --query who --drop y -o m {QUICK}")
    assert "Task: ranking" in report
    assert "60 rows, in whole queries: NDCG@10" in report
    X, y, qid = frame[["x", "day"]], frame["grade"], frame["who"]
    model = gbdt_gpu.GBDTRanker(**SETTINGS).fit(X, y, qid=qid)
    X.to_csv("new.csv", index=False)
    assert_array_equal(predictions(run("predict m new.csv")), model.predict(X))

    y = y.sample(frac=1, random_state=0).to_numpy()
    frame.assign(grade=y).to_csv("other.csv", index=False)
    expected = f"NDCG@10 {model.score(X, y, qid=qid):.6g},"
    assert expected in run("evaluate m other.csv")
    model.save("n")
    assert "Pass --query" in run("evaluate n other.csv", status=1)
    assert expected in run("evaluate n other.csv --query who")


def test_positions_reach_the_ranker(frame, run):
    frame = frame.assign(shown=frame.groupby("who").cumcount()).drop(columns=["y", "day"])
    frame.to_csv("data.csv", index=False)
    run(f"train data.csv --target grade --query who --position shown -o m {QUICK}")
    model, X = gbdt_gpu.GBDTRanker(**SETTINGS), frame[["x"]]
    model.fit(X, frame["grade"], qid=frame["who"], position=frame["shown"])
    assert_array_equal(predictions(run("predict m data.csv")), model.predict(X))


@pytest.mark.parametrize("zero_based", [False, True])
def test_letor_files(frame, run, zero_based, monkeypatch):
    monkeypatch.setattr(
        "gbdt_gpu.cli.readers.svmlight._BLOCK", 30
    )  # so that some hold only comments
    X = np.column_stack([frame["x"], frame["y"] > 20, frame.index % 3])
    y, qid = frame["grade"].to_numpy(), frame["y"].to_numpy(int)
    dump_svmlight_file(X, y, "train.txt", zero_based=zero_based, query_id=qid, comment="a note")
    assert "Task: ranking" in run(f"train train.txt -o m {QUICK}")
    model = gbdt_gpu.GBDTRanker(**SETTINGS).fit(X, y, qid=qid)
    model.save("n")
    for name in "mn":
        assert_array_equal(predictions(run(f"predict {name} train.txt")), model.predict(X))
        assert f"NDCG@10 {model.score(X, y, qid=qid):.6g}," in run(f"evaluate {name} train.txt")

    # The first feature never occurs here, and another does that training never saw.
    line = f"\ufeff0 qid:4 {2 - zero_based}:1 900:5 #docid = 7\r\n"
    Path("one").write_bytes(line.encode())
    assert predictions(run("predict m one --keep qid")) == model.predict([[0, 1, 0]]).tolist()
    assert "in whole groups: RMSE" in run(f"train train.txt -o m --task regression {QUICK}")


def test_svmlight_without_queries(frame, run):
    dump_svmlight_file(frame[["x"]], np.where(frame["x"] > 9, 1, -1), "train.svm")
    assert "Task: classification" in run(f"train train.svm -o m {QUICK}")
    assert gbdt_gpu.load("m").classes_.tolist() == [-1, 1]
    assert "accuracy 1," in run("evaluate m train.svm")


def test_a_wide_svmlight_file_stays_sparse(frame, run):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random(4000, 10_000, 0.001, "lil", rng=rng)
    X[:, 0], X[:, 1] = rng.integers(3, size=(4000, 1)), rng.integers(1, 4, size=(4000, 1))
    X = X.tocsr()
    y, weights = X @ rng.normal(size=10_000), X[:, 1].toarray().ravel()
    dump_svmlight_file(X, y, "wide.svm")
    X, y = load_svmlight_file("wide.svm")
    X = X[:, np.setdiff1d(X.indices, [1])]
    model = gbdt_gpu.GBDTRegressor(**SETTINGS, categorical_features=[0]).fit(X, y, weights)
    tracemalloc.start()
    try:
        run(f"train wide.svm -o m --weight 1 --categorical-features 0 {QUICK}")
        written = run("predict m wide.svm --keep 1")
        assert tracemalloc.get_traced_memory()[1] < X.shape[0] * X.shape[1]
    finally:
        tracemalloc.stop()
    assert_array_equal(predictions(written), model.predict(X))
    assert_array_equal(pd.read_csv(io.StringIO(written))["1"], weights)
    assert "weighted by '1'" in run("evaluate m wide.svm")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 qid:1 1:2\n0 1:3\n", "Only 1 of the 2 rows"),
        ("1 qid:1 1:2\n0 qid:1 1:x\n", "as an SVMlight file"),
        ("1 qid:a 1:2\n", "as an SVMlight file"),
    ],
)
def test_a_damaged_letor_file(frame, run, text, message):
    Path("bad.txt").write_text(text)
    assert message in run("train bad.txt -o m", status=1)


@pytest.mark.parametrize("name", ["copies.csv", "copies.svm"])
def test_copies_of_a_row_do_not_cross_the_holdout(frame, run, name):
    rng = np.random.default_rng(0)
    rows = rng.permutation(2000) % 400
    X, y = rng.random((400, 3))[rows], rng.integers(2, size=400)[rows]
    pd.DataFrame(X).assign(label=y, text=[f"t{row % 3}" for row in rows]).to_csv("copies.csv")
    dump_svmlight_file(X, y, "copies.svm")
    report = run(f"train {name} --target label -o m {QUICK} --max-leaf-nodes 200")
    assert "Holdout score on 395 rows" in report
    assert float(re.search(r"AUC ([\d.]+)", report)[1]) < 0.65


@pytest.mark.parametrize("option", ["--group", "--query"])
def test_copies_of_a_group_do_not_cross_the_holdout(frame, run, option):
    rng, rows = np.random.default_rng(0), np.arange(2000) % 400
    X, y = rng.random((400, 3))[rows], rng.integers(2, size=400)[rows]
    pd.DataFrame(X).assign(label=y, id=np.arange(2000) // 4).to_csv("copies.csv")
    report = run(f"train copies.csv --target label {option} id -o m {QUICK} --max-leaf-nodes 200")
    assert "Holdout score on 400 rows" in report
    assert float(re.search(r"(?:AUC|MRR) ([\d.]+)", report)[1]) < (
        0.65 if "AUC" in report else 0.88
    )


def test_a_category_that_no_split_needs_is_not_read_as_its_twin(frame, run):
    words = np.array(["US", "us", "FR", "DE"])[np.arange(400) % 4].tolist()
    table = pd.DataFrame({"land": [*words, "once"], "y": [9.5 * (x == "US") for x in [*words, ""]]})
    table.to_csv("twins.csv", index=False)
    run(f"train twins.csv --target y -o m --holdout 0 {QUICK}")
    assert predictions(run("predict m twins.csv"))[:2] == pytest.approx([9.5, 0], abs=0.01)


def test_coarse_features_are_not_taken_for_copies(frame, run):
    frame[["who", "y"]].iloc[np.arange(600) % 300].to_csv("coarse.csv", index=False)
    report = run(f"train coarse.csv --target y -o m {QUICK}")
    assert "Holdout score on 120 rows" in report
    assert float(re.search(r"R\S (\S+)", report)[1]) > 0.9


def test_svmlight_whose_first_rows_have_no_feature(frame, run):
    X = np.sort(frame[["x"]].to_numpy() // 5, axis=0)
    dump_svmlight_file(X, X[:, 0] > 2, "train.txt")
    assert "Read 300 rows" in run(f"train train.txt -o m {QUICK}")
    assert "accuracy 1," in run("evaluate m train.txt")
