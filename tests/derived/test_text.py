"""The features of free text."""

import io
import uuid
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline

from gbdt_gpu import GBDTClassifier, GBDTRegressor, runtime
from gbdt_gpu.cli import main
from gbdt_gpu.tables.words import tokenize
from support import saved_bytes


def reviews(rows=3000, length=25, spell="word{}x".format, joiner=" "):
    rng = np.random.default_rng(0)
    chances = 1 / np.arange(5, 805)
    words = rng.choice(800, (rows, length), p=chances / chances.sum())
    score = rng.normal(size=800)[words].sum(axis=1) / length**0.5
    y = 2 * (score - score.mean()) + rng.logistic(size=rows) > 0
    return [joiner.join(map(spell, row)) for row in words.tolist()], y


def classifier(**more):
    settings = {"n_estimators": 30, "max_leaf_nodes": 4, "derived_features": ["text"]}
    return GBDTClassifier(**settings | more)


def hashes(text, characters=False):
    return set(tokenize([text], characters).hashes.tolist())


def test_tokens():
    assert hashes("Très  BIEN, Ωμέγα.") == hashes("très bien—ωμέγα")
    assert len(hashes("not good, not good")) == 4
    assert len(hashes("good!")) == len(hashes("電影")) == 3
    assert len(hashes("film", True)) == 1 + 4 + 3
    assert hashes("dog") != hashes("god")
    assert hashes("\ud800 lone") > hashes("lone")
    texts = ["a fine film", "", "...", "fine", "film noir"]
    together = tokenize(texts, True)
    assert together.word_counts.tolist() == [3, 0, 0, 1, 2]
    for number, text in enumerate(texts):
        assert set(together.hashes[together.texts == number].tolist()) == hashes(text, True)


def test_the_hashes_that_files_hold_never_change():
    assert sum(hashes("A fine film, naïve 電影!", True)) == 334_592_660


@pytest.mark.parametrize("length", [8, 25])
def test_reviews_are_read_about_as_well_as_by_tf_idf(length):
    texts, y = reviews(length=length)
    by_hand = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts[:2000], y[:2000])
    model = classifier().fit({"review": texts[:2000]}, y[:2000])
    new = model.predict_proba({"review": texts[2000:]})[:, 1]
    theirs = roc_auc_score(y[2000:], by_hand.decision_function(texts[2000:]))
    assert roc_auc_score(y[2000:], new) > theirs - 0.05 > 0.7
    # The trees saw no score that knew its row's class, so they are not too sure of new rows.
    assert log_loss(y[2000:], new) < log_loss(y[2000:], 0.5 + 0.8 * (new - 0.5))


def test_a_script_with_no_spaces_and_a_sample_of_the_rows(monkeypatch):
    monkeypatch.setattr("gbdt_gpu.training.learners.text.MOST_ROWS", 1500)
    texts, y = reviews(length=12, spell=lambda word: chr(0x4E00 + word), joiner="")
    model = classifier().fit({"review": texts[:2000]}, y[:2000])
    assert roc_auc_score(y[2000:], model.decision_function({"review": texts[2000:]})) > 0.72


@pytest.mark.parametrize("parameters", [{}, {"handle_unknown": "error"}])
def test_no_text_is_stored_and_the_runtime_reads_records(parameters):
    texts, y = reviews(800, 6)
    model = classifier(target_encoding=True, **parameters).fit(pd.DataFrame({"review": texts}), y)
    assert "text(review)" in set(model.trees_to_dataframe()["column"])
    with zipfile.ZipFile(io.BytesIO(content := saved_bytes(model))) as archive:
        assert not any(b"word1" in archive.read(name) for name in archive.namelist() if "_" in name)
    assert runtime.load(content).schema_.columns[0].categories == ("(omitted)",)
    records = [{"review": text} for text in (*texts[:2], "word1x is new", None, "")]
    scores = runtime.load(content).decision_function(records)
    assert_array_equal(scores, model.decision_function(pd.DataFrame(records)))
    assert scores[3] == scores[4]
    with pytest.raises(ValueError, match="'review' holds numbers"):
        model.predict([{"review": 3}])


def test_ids_categories_and_words_that_tell_nothing_are_left_alone():
    rng, rows = np.random.default_rng(0), np.arange(1000)
    store = rng.integers(50, size=1000)
    X = {
        "id": [f"user-{row // 30}-{row % 30}" for row in rows],
        "uuid": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in rows],
        "order": [f"Order {row}" for row in rows],
        "store": [f"Store {own % 10} of region {own // 10}" for own in store],
        "noise": reviews(1000, 6)[0],
    }
    model = GBDTRegressor(n_estimators=1, derived_features=["text"])
    assert not model.fit(X, rows // 30 + store)._fit.model.derived


def test_the_command_line_reads_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    texts, y = reviews(800, 6)
    pd.DataFrame({"review": texts, "liked": y}).to_csv("reviews.csv", index=False)
    with pytest.raises(SystemExit) as stop:
        main(
            [
                "train",
                "reviews.csv",
                "--target",
                "liked",
                "--learning-rate",
                "0.5",
                "-o",
                "model.gbdt",
            ]
        )
    output = "".join(capsys.readouterr())
    assert not stop.value.code
    assert "Read as text: 'review'" in output
    assert "If it is an id" not in output
