"""The defaults on a column of free text, beside TF-IDF with a linear model.

Each CSV file has a column "text" and a column "label" of two classes. A random 30% is held out.
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import timing
from gbdt_gpu import GBDTClassifier

MODELS = {
    "gbdt_gpu": lambda threads: GBDTClassifier(n_jobs=threads),
    "tf-idf": lambda threads: make_pipeline(
        FunctionTransformer(lambda X: X["text"]),
        TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2), min_df=2),
        LogisticRegression(C=10),
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    table = timing.Table("Text", ["File", "Model", "Fit, CPU seconds", "AUC"])
    for path in args.files:
        rows = pd.read_csv(path, keep_default_na=False)
        train, test = train_test_split(rows, test_size=0.3, random_state=0)
        for name, make in MODELS.items():
            fit = make(args.threads).fit
            seconds, model = timing.cpu_timed(fit, train[["text"]], train["label"])
            auc = roc_auc_score(test["label"], model.predict_proba(test[["text"]])[:, 1])
            table.row(path.stem, name, seconds, auc)


if __name__ == "__main__":
    main()
