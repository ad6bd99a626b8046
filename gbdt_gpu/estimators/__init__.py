"""The scikit-learn estimators."""

from gbdt_gpu.estimators.classifier import GBDTClassifier
from gbdt_gpu.estimators.loading import load
from gbdt_gpu.estimators.ranker import GBDTRanker
from gbdt_gpu.estimators.ranknet import RankNet
from gbdt_gpu.estimators.regressor import GBDTRegressor
from gbdt_gpu.estimators.survival import GBDTSurvival

__all__ = ["GBDTClassifier", "GBDTRanker", "GBDTRegressor", "GBDTSurvival", "RankNet", "load"]
