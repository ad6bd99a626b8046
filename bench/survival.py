"""Time survival fits beside XGBoost's, with the same rounds and leaves, and compare concordance.

With --real, fit scikit-survival's tables too, at the defaults, against XGBoost with early stopping.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost
from sklearn.model_selection import StratifiedKFold, train_test_split

import timing
from gbdt_gpu import GBDTSurvival
from gbdt_gpu.losses.survival.concordance import Concordance
from gbdt_gpu.model.tasks import Survival

LOSSES = "cox", "aft"
TABLES = "gbsg2", "whas500", "aids", "veterans_lung_cancer", "flchain"
Risks = Callable[[Any], np.ndarray]


def simulated(rows: int, columns: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Features, and the bounds of Weibull times, of which about half are right-censored."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns), np.float32)
    signal = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + X[:, 3:10].sum(axis=1) / 4
    times, ends = np.exp(signal) * rng.weibull(1.5, rows), rng.exponential(1.2, rows)
    return X, np.column_stack([np.minimum(times, ends), np.where(times <= ends, times, np.inf)])


def ours(X: Any, y: np.ndarray, loss: str, args: Any, **parameters: Any) -> Risks:
    model = GBDTSurvival(loss=loss, device=args.device, n_jobs=args.threads, verbose=False)
    model.set_params(**parameters).fit(X, y)
    return lambda new: model.predict(new) * (1 if loss == "cox" else -1)


def theirs(X: Any, y: np.ndarray, loss: str, args: Any, n_estimators: int | None = None) -> Risks:
    """With no number of rounds, take small steps until a fifth of the rows stop improving."""

    def matrix(X: Any, y: np.ndarray) -> xgboost.DMatrix:
        bounds = {"label_lower_bound": y[:, 0], "label_upper_bound": y[:, 1]}
        signed = np.where(np.isinf(y[:, 1]), -y[:, 0], y[:, 0])
        return xgboost.DMatrix(X, signed, nthread=args.threads, **bounds)

    settings = {"objective": f"survival:{loss}", "device": args.device, "nthread": args.threads}
    # It starts from 0.5 unless told, and would spend its first rounds on the unit of time.
    settings |= {"base_score": float(np.median(y[:, 0]))} if loss == "aft" else {}
    if n_estimators:
        settings |= {"eta": 0.1, "max_depth": 0, "max_leaves": 31, "grow_policy": "lossguide"}
        model = xgboost.train(settings, matrix(X, y), n_estimators)
    else:
        X, X_held, y, y_held = train_test_split(X, y, test_size=0.2, random_state=0)
        settings |= {"eta": 0.03, "max_depth": 3, "subsample": 0.8, "colsample_bynode": 0.5}
        held = {"evals": [(matrix(X_held, y_held), "held")], "verbose_eval": False}
        model = xgboost.train(settings, matrix(X, y), 2000, early_stopping_rounds=50, **held)
        model = model[: model.best_iteration + 1]
    return lambda new: model.inplace_predict(new) * (1 if loss == "cox" else -1)


def measured(
    fit: Callable[..., Risks], train: Any, test: Any, loss: str, args: Any, **parameters: Any
) -> tuple[float, float]:
    """The seconds of a fit, and its concordance on the test rows."""
    start = timing.CLOCKS[args.clock]()
    risks = fit(*train, loss, args, **parameters)
    return timing.CLOCKS[args.clock]() - start, Concordance(test[1].T, None)(risks(test[0]))


def on_real_tables(args: Any, names: tuple[str, ...]) -> None:
    from sksurv import datasets
    from sksurv.column import encode_categorical

    table = timing.Table("Real tables, five folds", ("Table", *names), ["Speed-up"])
    for name in TABLES:
        frame, outcome = getattr(datasets, f"load_{name}")()
        # flchain's chapter is the cause of death, which gives the outcome away.
        X = encode_categorical(frame.drop(columns="chapter", errors="ignore")).to_numpy(float)
        y = Survival().encode(outcome).T.clip(min=0.5)  # a few died on day 0
        folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(X, np.isinf(y[:, 1])))
        for loss in LOSSES:
            own, peer = (
                np.mean(
                    [measured(fit, (X[a], y[a]), (X[b], y[b]), loss, args) for a, b in folds], 0
                )
                for fit in (ours, theirs)
            )
            table.row(name, loss, *own, *peer, peer[0] / own[0])
    table.summarise()


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 20_000, 200_000])
    parser.add_argument("--columns", type=int, default=28)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument(
        "--clock", choices=timing.CLOCKS, default="wall", help="cpu suits one thread"
    )
    parser.add_argument("--real", action="store_true", help="needs scikit-survival")
    args = parser.parse_args()
    names = "Loss", "Seconds", "Concordance", "XGBoost's seconds", "XGBoost's concordance"
    table = timing.Table("Simulated times", ("Rows", *names), ["Speed-up"])
    test, few = simulated(50_000, args.columns, 1), simulated(3000, args.columns, 2)
    for loss in LOSSES:
        for fit in ours, theirs:
            fit(*few, loss, args, n_estimators=2)  # compiles
        for rows in args.rows:
            train = simulated(rows, args.columns, 0)
            own, peer = (
                measured(fit, train, test, loss, args, n_estimators=args.rounds)
                for fit in (ours, theirs)
            )
            table.row(f"{rows:,}", loss, *own, *peer, peer[0] / own[0])
    table.summarise()
    if args.real:
        on_real_tables(args, names)


if __name__ == "__main__":
    main()
