"""Scoring a model where its rows are."""

import contextlib
from collections.abc import Callable
from typing import Any

import distributed

from gbdt_gpu.cluster import working
from gbdt_gpu.cluster.attempts import Attempt
from gbdt_gpu.cluster.partitions import persisted
from gbdt_gpu.cluster.placing import Placement, WorkerLost


def score_on_cluster(
    judge: Callable[..., float], predict: Callable[..., Any], X: Any, offset: Any, **labels: Any
) -> float:
    """Call `judge(communicator, predictions, *labels)` on the workers. The first label is y."""
    client = distributed.get_client()
    X, offset, *held = persisted([X, offset, *labels.values()])
    predictions = predict(X, offset)
    table = [predictions if predictions.ndim == 2 else predictions[:, None], *held]
    try:
        own_tables = Placement(client, [table], list(labels)[1:]).by_worker()
        with contextlib.closing(Attempt(client, own_tables)) as attempt:
            attempt.start(working.score, judge)
            return attempt.result()
    except WorkerLost as error:
        raise RuntimeError("A Dask worker was lost during the scoring. Score again.") from error
