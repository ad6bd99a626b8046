"""Time the small fits that people run most, beside the peers.

`matched` fits tables of 300 to 10,000 rows at LightGBM's default settings, on one thread, against
the fastest peer. `defaults` runs our defaults and LightGBM's on a table of many classes and on one
of words. `threads` times a default fit of 900 digits. Another --seed gives other shapes.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

import lightgbm
import numpy as np
from scipy.sparse import csr_matrix
from sklearn.datasets import load_digits, make_classification
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import log_loss

import cases
import timing
from gbdt_gpu import GBDTClassifier
from sweep import steady
from workloads import Shape, of_shape

ROWS, COLUMNS = (300, 1000, 3000, 10_000), (8, 30, 100)
TASKS = ("regression", "binary", "regression", "binary", "multiclass")
VOCABULARY, WORDS_PER_TEXT = 20_000, 60


def matched(args: argparse.Namespace) -> None:
    rng = np.random.default_rng(args.seed)
    race = timing.Race("LightGBM's settings, one thread", ["Rows", "Columns", "Task"])
    for rows in ROWS:
        for columns in COLUMNS:
            wanted = round(rows * args.scale), round(columns * rng.uniform(0.7, 1.4))
            shape = Shape(*wanted, str(rng.choice(TASKS)), classes=3)
            case = cases.of_workload(of_shape(shape, rng), device=args.device, n_jobs=1)
            case = case.but(l2_regularization=0.0, n_estimators=round(100 * args.scale))
            race.run([*wanted, shape.task], case, args.peers, steady)
    race.summarise()


def _texts(rng: np.random.Generator, rows: int) -> tuple[Any, np.ndarray]:
    """TF-IDF of words drawn by Zipf's law, a tenth of which lean toward one of two classes."""
    y, shares = rng.integers(2, size=rows), 1 / np.arange(3, VOCABULARY + 3)
    lean = np.exp(0.8 * rng.normal(size=VOCABULARY) * (rng.random(VOCABULARY) < 0.1))
    by_class = [
        rng.choice(VOCABULARY, (rows, WORDS_PER_TEXT), p=own / own.sum())
        for own in (shares * lean, shares / lean)
    ]
    words, texts = np.where(y[:, None], *by_class).ravel(), np.arange(rows).repeat(WORDS_PER_TEXT)
    counts = csr_matrix((np.ones(len(words)), (texts, words)), (rows, VOCABULARY))
    return TfidfTransformer().fit_transform(counts), y


def _tables(args: argparse.Namespace) -> Iterator[tuple[str, Any, np.ndarray]]:
    """Each has as many test rows as training rows."""
    rows, classes = round(4000 * args.scale), max(round(40 * args.scale), 3)
    options = {"n_informative": 12, "n_classes": classes, "n_clusters_per_class": 1}
    yield f"{classes} classes", *make_classification(rows, 20, **options, random_state=args.seed)
    yield "TF-IDF", *_texts(np.random.default_rng(args.seed), 2 * rows)


def defaults(args: argparse.Namespace) -> None:
    columns = ["Table", "Rows", "gbdt_gpu, s", "LightGBM, s", "Time ratio", "Loss ratio"]
    table = timing.Table("Each library's defaults", columns)
    for name, X, y in _tables(args):
        half, found = len(y) // 2, []
        ours = GBDTClassifier(device=args.device, n_jobs=args.threads)
        for model in (ours, lightgbm.LGBMClassifier(n_jobs=args.threads, verbose=-1)):
            seconds = timing.least_time(partial(model.fit, X[:half], y[:half]), 2)
            found.append((seconds, log_loss(y[half:], model.predict_proba(X[half:]))))
        own, theirs = np.array(found)
        table.row(name, half, own[0], theirs[0], *(own / theirs))


def threads(args: argparse.Namespace) -> None:
    X, y = (part[: round(900 * args.scale)] for part in load_digits(return_X_y=True))
    one, all_ = (
        timing.least_time(partial(GBDTClassifier(device="cpu", n_jobs=count).fit, X, y), 3)
        for count in (1, args.threads)
    )
    columns = ["One thread, s", f"{args.threads} threads, s", "Speed-up"]
    timing.Table("A default fit of digits", columns).row(one, all_, one / all_)


PARTS = {part.__name__: part for part in (matched, defaults, threads)}


def main() -> None:
    parser = timing.parser(__doc__, peers=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="of the rows and rounds")
    args = parser.parse_args()
    for name in args.parts:
        PARTS[name](args)


if __name__ == "__main__":
    main()
