"""Fit tables of several classes with defaults: vector leaves, a tree for each class, and LightGBM.

The tables are scikit-learn's digits, a made-up one, and the multiclass sets of any folders that
are given; see real.py. Times are CPU seconds on one thread.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import cases
import timing
from gbdt_gpu import GBDTClassifier


def tables(args: argparse.Namespace) -> Iterator[tuple[str, list[Any]]]:
    """Each table's training and test features, and then its training and test classes."""

    def halves(X: np.ndarray, y: np.ndarray) -> list[Any]:
        return train_test_split(X, y, test_size=0.5, stratify=y, random_state=args.seed)

    yield "digits", halves(*(each[: 2 * args.rows] for each in load_digits(return_X_y=True)))
    # The worst case for shared trees: each class depends on a column of its own.
    X, noise = np.random.default_rng(args.seed).gumbel(size=(2, 2 * args.rows, args.classes))
    yield "a column each", halves(X, (2 * X + noise).argmax(axis=1))
    for folder in args.folders:
        for name, task in cases.real_tasks(folder).items():
            if task == "multiclass":
                case = cases.real(folder, name, device="cpu", n_jobs=1)
                yield name, [case.train.X, case.test.X, case.train.y, case.test.y]


def measure(model: Any, X: Any, X_test: Any, y: Any, y_test: Any) -> tuple[float, float]:
    """The seconds of the fit, and its test loss."""
    seconds, _ = timing.cpu_timed(model.fit, X, y)
    return seconds, log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--rows", type=int, default=2000, help="to train on, outside the folders")
    parser.add_argument("--classes", type=int, default=40, help="of the made-up table")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    ours = {"n_jobs": 1, "device": "cpu", "verbose": False}
    default = GBDTClassifier(**ours)
    others = {
        "a tree each": GBDTClassifier(multi_strategy="one_output_per_tree", **ours),
        "LightGBM": lightgbm.LGBMClassifier(n_jobs=1, verbose=-1),
    }
    ratios = [f"{figure} over {name}" for name in others for figure in ("Time", "Loss")]
    table = timing.Table("Defaults", ["Table", "Rows", "Classes", "Fit, s", "Test loss"], ratios)
    X, y = (each[:100] for each in load_digits(n_class=3, return_X_y=True))
    for model in (default, *others.values()):
        model.fit(X, y)  # which compiles or loads the kernels
    for name, parts in tables(args):
        own = measure(default, *parts)
        over = [np.divide(own, measure(other, *parts)) for other in others.values()]
        table.row(name, len(parts[2]), len(default.classes_), *own, *np.concatenate(over))
    table.summarise()


if __name__ == "__main__":
    main()
