"""What the methods that use a model may assume of an estimator."""

from collections.abc import Iterator
from typing import Any, Self

from sklearn.exceptions import NotFittedError

from gbdt_gpu.estimators.pickling import Pickling
from gbdt_gpu.model.result import Finish, FitResult
from gbdt_gpu.prediction import Prediction, predict
from gbdt_gpu.tables.containers import is_dask


class Fitted(Pickling):
    """Holds an estimator's fitted state, and predicts from it."""

    device: str
    n_jobs: int | None
    _fit: FitResult
    device_: str
    target_name_: str | None
    metadata_: dict[str, Any]

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def _adopt(
        self, fit: FitResult, device: str, target_name: str | None, metadata: dict[str, Any]
    ) -> Self:
        """Become fitted. Training, a cluster, a file and an import all end here."""
        self._fit, self.device_ = fit, device
        self.target_name_, self.metadata_ = target_name, metadata
        return self

    def _fitted_state(self) -> tuple[FitResult, str, str | None, dict[str, Any]]:
        """The arguments of `_adopt` that make another estimator fitted as this one is."""
        return self._fitted, self.device_, self.target_name_, self.metadata_

    @property
    def _fitted(self) -> FitResult:
        if "_fit" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fit

    def _prediction(self, X: Any) -> Prediction:
        return Prediction(self._fitted.model, X, self.device, self.n_jobs)

    def _predict(self, X: Any, offset: Any, finish: Finish, n_rounds: int | None = None) -> Any:
        model = self._fitted.model.first_rounds(n_rounds)
        if is_dask(X):
            from gbdt_gpu.cluster.predicting import predict_lazily

            return predict_lazily(model, X, offset, finish, self.device, self.n_jobs)
        return predict(model, X, offset, finish, self.device, self.n_jobs)

    def _staged(self, X: Any, offset: Any, finish: Finish) -> Iterator[Any]:
        return self._prediction(X).staged(offset, finish)
