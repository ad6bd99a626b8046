"""Time sampling by gradient: how long each share takes to reach the test loss of all the rows."""

from typing import Any

import numpy as np

import timing
import workloads
from gbdt_gpu import Dataset, GBDTClassifier, GBDTRegressor


def curve(model: Any, data: Dataset, test: Dataset, clock: str) -> tuple[np.ndarray, np.ndarray]:
    """The seconds since the fit began, and the test loss, after each round."""
    now, ends = timing.CLOCKS[clock], list[float]()
    model.set_params(callbacks=[lambda progress: ends.append(now())])
    start = now()
    (losses,) = model.fit(data, eval_set=[test]).history_["validation_0"].values()
    return np.array(ends) - start, np.array(losses)


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, nargs="+", default=[28, 90])
    parser.add_argument("--shares", type=float, nargs="+", default=[0.1, 0.2])
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--leaves", type=int, default=63)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--clock", choices=timing.CLOCKS, default="wall", help="cpu suits one thread"
    )
    args = parser.parse_args()
    names = "Task", "Columns", "Share", "Rounds", "Seconds", "Test loss"
    table = timing.Table("Sampling by gradient, after binning", names, ["Speed-up"])
    for task, estimator in ("binary", GBDTClassifier), ("regression", GBDTRegressor):
        for columns in args.columns:
            shape = workloads.Shape(args.rows, columns, task)
            rows = workloads.of_shape(shape, np.random.default_rng([args.seed, columns]))
            data, test = Dataset(rows.X, rows.y), Dataset.unbinned(rows.X_test, rows.y_test)
            model = estimator(
                n_estimators=1, max_leaf_nodes=args.leaves, l2_regularization=1.0, subsample=0.5,
                sampling_method="gradient", device=args.device, n_jobs=args.threads, verbose=False,
            )  # fmt: skip
            curve(model, data, test, args.clock)  # compiles
            model.set_params(subsample=1.0, n_estimators=args.rounds)
            seconds, losses = curve(model, data, test, args.clock)
            whole, goal = seconds[-1], losses[-1]
            table.row(task, columns, "1", args.rounds, whole, f"{goal:.4f}", None)
            for share in args.shares:
                model.set_params(subsample=share, n_estimators=args.rounds * 3 // 2)
                seconds, losses = curve(model, data, test, args.clock)
                at = int(np.argmax(losses <= max(goal, losses.min())))
                cells = str(share), at + 1, seconds[at], f"{losses[at]:.4f}"
                table.row(
                    task, columns, *cells, whole / seconds[at] if losses[at] <= goal else None
                )
    table.summarise()


if __name__ == "__main__":
    main()
