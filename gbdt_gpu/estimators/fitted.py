"""What the methods that use a model may assume of an estimator."""

from collections.abc import Iterator
from typing import Any

from sklearn.exceptions import NotFittedError

from gbdt_gpu.model.result import FitResult
from gbdt_gpu.prediction import Finish, Prediction, predict
from gbdt_gpu.tables.containers import is_dask


class Fitted:
    device: str
    n_jobs: int | None
    _fit: FitResult
    device_: str
    target_name_: str | None
    metadata_: dict[str, Any]

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    @property
    def _fitted(self) -> FitResult:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fit

    def _prediction(self, X: Any) -> Prediction:
        return Prediction(self._fitted.model, X, self.device, self.n_jobs)

    def _predict(self, X: Any, offset: Any, finish: Finish) -> Any:
        if is_dask(X):
            from gbdt_gpu.cluster.predicting import predict_lazily

            return predict_lazily(self, X, offset, finish)
        return predict(self._fitted.model, X, offset, finish, self.device, self.n_jobs)

    def _staged(self, X: Any, offset: Any, finish: Finish) -> Iterator[Any]:
        return self._prediction(X).staged(offset, finish)
