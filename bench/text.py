"""The defaults on a column of free text, beside TF-IDF with a linear model.

Each CSV file has a column "text" and a column "label" of two classes. A random 30% is held out.
"""

import argparse
import time
from pathlib import Path

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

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
    print("| File | Model | Fit, CPU seconds | AUC |\n| --- | --- | --- | --- |")
    for path in args.files:
        rows = pd.read_csv(path, keep_default_na=False)
        train, test = train_test_split(rows, test_size=0.3, random_state=0)
        for name, make in MODELS.items():
            start = time.process_time()
            model = make(args.threads).fit(train[["text"]], train["label"])
            seconds = time.process_time() - start
            auc = roc_auc_score(test["label"], model.predict_proba(test[["text"]])[:, 1])
            print(f"| {path.stem} | {name} | {seconds:.1f} | {auc:.3f} |", flush=True)


if __name__ == "__main__":
    main()
