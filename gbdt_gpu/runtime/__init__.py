"""Serving a saved model with NumPy alone: no Numba, no scikit-learn, and nothing to compile."""

from gbdt_gpu.runtime.predictor import Classifier, Predictor, SurvivalPredictor, load

__all__ = ["Classifier", "Predictor", "SurvivalPredictor", "load"]
