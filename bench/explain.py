"""The rate of SHAP values beside LightGBM's and XGBoost's.

Each library fits its own regression with the same settings, and explains rows that start on the
host. LightGBM always explains on the CPU.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

import cases
import timing
from peers import Library, LightGBM, Product, XGBoost
from workloads import REGIMES, SHAPES

Explain = Callable[[np.ndarray], np.ndarray]


def explainer(library: Library) -> Explain:
    """Fit a model, and give its method for SHAP values."""
    *_, model = timing.fit(library)
    if isinstance(library, LightGBM):
        return partial(model.predict, pred_contrib=True, num_threads=library.settings.n_jobs)
    if isinstance(library, XGBoost):
        return lambda rows: model.predict(library.module.DMatrix(rows), pred_contribs=True)
    return model.shap_values


def rows_a_second(explain: Explain, X: np.ndarray, seconds: float) -> tuple[float, int]:
    """The best of three, on the first batch that takes `seconds`; the libraries are far apart."""
    rows = X[:256]
    explain(rows)  # compiles
    while timing.timed(explain, rows)[0] < seconds and rows.size < 1 << 27:
        rows = np.resize(X, (2 * len(rows), X.shape[1]))
    return len(rows) / timing.least_time(partial(explain, rows), 3), len(rows)


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--table", default="tall", choices=SHAPES)
    parser.add_argument("--regimes", nargs="+", default=["leaves31", "depth8"], choices=REGIMES)
    parser.add_argument("--trees", type=int, default=50)
    parser.add_argument("--rows", type=int, default=30_000, help="to train on")
    parser.add_argument("--seconds", type=float, default=0.2, help="the least time for a batch")
    args = parser.parse_args()
    settings = {"device": args.device, "n_jobs": args.threads, "n_estimators": args.trees}
    case = cases.synthetic(args.table, args.rows / SHAPES[args.table].rows, **settings)
    case = replace(case, task="regression", train=replace(case.train, qid=None))
    case = case.but(loss="squared_error")
    table = timing.Table(
        f"SHAP values on {args.table}, {args.trees} trees, {args.device}, {args.threads} threads",
        ["Trees", "Library", "Rows in a batch", "Rows/s", "gbdt_gpu's rate over it"],
    )
    for regime in args.regimes:
        rates = []
        for kind in (Product, LightGBM, XGBoost):
            explain = explainer(kind(case.in_regime(regime)))
            rate, rows = rows_a_second(explain, case.test.X, args.seconds)
            rates.append(rate)
            table.row(regime, kind.name, f"{rows:,}", rate, rates[0] / rate)


if __name__ == "__main__":
    main()
