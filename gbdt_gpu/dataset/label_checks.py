"""The labels that a Dataset takes beside its table, and the function that checks each."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gbdt_gpu.dataset.foreign_arguments import ADVICE
from gbdt_gpu.tables import labels

CHECKS: dict[str, Callable[..., Any]] = {
    "y": partial(labels.per_row, name="y"),
    "sample_weight": labels.check_weights,
    "offset": labels.check_offset,
    "groups": partial(labels.check_ids, name="groups"),
    "qid": partial(labels.check_ids, name="qid"),
    "position": labels.check_positions,
}
IDS = ("groups", "qid")  # which their checks number from 0


def check_label_name(name: str) -> None:
    if name not in CHECKS:
        advice = f": {ADVICE[name]}" if name in ADVICE else f". It takes {', '.join(CHECKS)}"
        raise TypeError(f"A Dataset has no {name!r}{advice}.")
