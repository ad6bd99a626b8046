"""The built-in losses by name, with the parameters that each takes and what it predicts."""

import enum
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.losses.base import Loss
from gbdt_gpu.losses.custom import Custom
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.model.parameters import FUNCTION, Allowed, check, exactly

Parameters = Mapping[str, Any]  # an estimator's
Builder = Callable[[Labels, Parameters], Loss]


class Family(enum.Enum):
    """The estimator that offers a loss."""

    REGRESSION = enum.auto()
    CLASSIFICATION = enum.auto()
    RANKING = enum.auto()
    SURVIVAL = enum.auto()


class LossTraits(NamedTuple):
    """What a loss means for a model's predictions, beyond what its link says."""

    quantiles: tuple[float, ...] = ()  # the levels that it predicts, if not the mean
    tweedie_power: float | None = None  # of the deviance that it minimises
    expectile: float | None = None  # the level that it predicts


class LossSpec(NamedTuple):
    build: Builder
    options: Mapping[str, list[Allowed]]
    traits: Callable[[Parameters], LossTraits]


LOSSES: dict[Family, dict[str, LossSpec]] = {family: {} for family in Family}
# A user's own loss takes its link and metrics from one of these.
CUSTOM_LIKE = {Family.REGRESSION: "squared_error", Family.CLASSIFICATION: "log_loss"}


def register(
    family: Family,
    name: str,
    traits: Callable[[Parameters], LossTraits] = lambda parameters: LossTraits(),
    **options: list[Allowed],
) -> Callable[[Builder], Builder]:
    """Offer a loss as `loss=name`. Decorate the function that sets it up for some labels.

    `options` are the estimator's parameters that it takes, each with the values that it allows.
    """

    def add(build: Builder) -> Builder:
        LOSSES[family][name] = LossSpec(build, options, traits)
        return build

    return add


def check_loss(family: Family, parameters: Parameters, defaults: object) -> None:
    """Refuse an unknown loss, a bad option, or an option that only other losses take.

    `defaults` has each parameter's default as an attribute.
    """
    specs, loss = LOSSES[family], parameters["loss"]
    check("loss", loss, [*map(exactly, specs), *[FUNCTION] * (family in CUSTOM_LIKE)])
    own = {} if callable(loss) else specs[loss].options
    for option in dict.fromkeys(name for spec in specs.values() for name in spec.options):
        value, default = parameters[option], getattr(defaults, option)
        if option in own:
            check(option, value, own[option])
        elif value is not default and (default is None or not np.array_equal(value, default)):
            users = " or ".join(repr(name) for name in specs if option in specs[name].options)
            raise ValueError(f"{option} applies to loss={users}, and does not apply to {loss!r}.")


def make_loss(family: Family, parameters: Parameters, labels: Labels) -> Loss:
    """Set up the loss that checked `parameters` ask for."""
    if callable(loss := parameters["loss"]):
        return Custom(loss, like=LOSSES[family][CUSTOM_LIKE[family]].build(labels, parameters))
    return LOSSES[family][loss].build(labels, parameters)


def traits_of(family: Family, parameters: Parameters) -> LossTraits:
    """Look up what a loss predicts. Nothing is known of a user's own."""
    loss = parameters["loss"]
    spec = LOSSES[family].get(loss) if isinstance(loss, str) else None
    return spec.traits(parameters) if spec else LossTraits()
