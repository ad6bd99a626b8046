"""The methods that write a model for other tools."""

import os
from typing import Any

from gbdt_gpu.estimators.fitted import Fitted
from gbdt_gpu.model.atomic import write_whole


class Exporting(Fitted):
    """The estimators' exports."""

    categorical_features: Any

    def to_lightgbm(self, path: str | os.PathLike[str], float_input: bool = False) -> None:
        """Write a text model that LightGBM loads and scores alike.

        A model that the format cannot express gets a ValueError that gives the reason. So does a
        model of an array of large integers, which LightGBM would round to float32, unless
        `float_input` says that LightGBM will be given floats. The format has no offset, so the
        file predicts as `offset=0` does.
        """
        from gbdt_gpu.export.lightgbm_writer import model_text

        fit = self._fitted
        text = model_text(fit.model, fit.task, self.categorical_features, float_input)
        write_whole(path, text.encode())

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX model that takes the columns' own values. It needs the `interop` extra.

        Its inputs are float64 or text: one for each column, or the matrix "X" if the model was
        fitted on a numeric array. A column whose words are used has a second input, of its code
        points. The outputs are "prediction", or "label" and "probabilities", and then the raw
        "scores".
        """
        from gbdt_gpu.export.onnx_writer import onnx_model

        write_whole(path, onnx_model(self._fitted.model, self._fitted.task).SerializeToString())
