"""A look at the rows before a fit, for what the defaults cannot tell from their number."""

from dataclasses import replace

from gbdt_gpu.backends import Backend
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import Loss
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.dependence import warn_if_dependent
from gbdt_gpu.training.dominance import is_dominated
from gbdt_gpu.training.pilot import steps_by_output


def surveyed(
    context: TrainingContext,
    backend: Backend,
    params: ResolvedParams,
    data: Dataset,
    labels: Labels,
    loss: Loss,
    has_eval_set: bool,
) -> ResolvedParams:
    """Stop sampling columns if some dominate, and warn if random splits would mislead."""
    if context.earlier or not loss.is_pointwise:
        return params
    # A classifier's gradients are bounded, so no column can dwarf the others.
    may_smear = context.task.classes is None and params.max_features is not None
    may_smear &= context.parameters["max_features"] == "auto"
    is_guided = has_eval_set or data.groups is not None or context.parameters["cv"] is not None
    splits_at_random = params.early_stopping and not is_guided
    if not (may_smear or splits_at_random):
        return params
    start = context.starting_point(backend, loss, labels)
    outputs = steps_by_output(*loss.starting_derivatives(backend, *start), labels.communicator)
    if splits_at_random:
        warn_if_dependent(data, params, outputs[0])
    if may_smear and any(is_dominated(data, params, steps) for steps in outputs):
        return replace(params, max_features=None)
    return params
