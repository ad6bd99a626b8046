"""The candidates that each `effort` races. They differ in kind, since tables want unlike models."""

from dataclasses import replace
from typing import Any, NamedTuple

from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.training.defaults import TINY_ROWS, DatasetStats
from gbdt_gpu.training.resolving import member_seed, resolve

RACED = (
    "learning_rate", "max_leaf_nodes", "max_features", "splitter", "multi_strategy",
    "derived_features",
)  # fmt: skip
FASTEST_RATE = 0.3  # past this, a few rounds no longer foretell what many smaller ones would do
LEARNED = ("projections", "pairs", "crosses")


class Recipe(NamedTuple):
    """How a candidate differs from the tuned values."""

    leaves: float = 1.0  # times the tuned number
    splitter: str = "best"
    columns: float = 0.5  # the share that each split may try
    features: tuple[str, ...] = ()  # derived families, beside the tuned ones
    vector_leaves: bool = True  # if the tuned values have them


RECIPES = {
    "small": Recipe(leaves=0.25, features=("projections",)),
    "random": Recipe(splitter="random"),
    "derived": Recipe(columns=0.3, features=LEARNED),
    "small plain": Recipe(leaves=0.15, vector_leaves=False),
    "small random": Recipe(leaves=0.25, splitter="random", features=LEARNED),
    "random derived": Recipe(splitter="random", features=LEARNED, vector_leaves=False),
    "medium": Recipe(leaves=0.5, columns=0.3, features=LEARNED[1:], vector_leaves=False),
    "large random": Recipe(leaves=2.0, splitter="random", columns=1.0),
}


class Effort(NamedTuple):
    """How much a fit spends on choosing its settings."""

    recipes: tuple[str, ...]
    held_rows: int  # that its folds should hold out in all
    most_members: int
    rate: float  # of the final model, over the tuned one
    haste: float  # the race's learning rate, over the final model's


EFFORTS = {
    "fast": Effort(("random",), held_rows=1000, most_members=1, rate=2.0, haste=3.0),
    "auto": Effort(("small", "random", "derived"), 2000, most_members=3, rate=2.0, haste=3.0),
    "best": Effort(tuple(RECIPES), held_rows=8000, most_members=6, rate=1.0, haste=4.0),
}


class Candidate(NamedTuple):
    """A model that the race may choose.

    Rounds times the learning rate are best at about the same total for any small rate. So it is
    raced at a high rate, in a fraction of the rounds that its final fit takes.
    """

    name: str
    racing: ResolvedParams
    final: ResolvedParams


def candidates_for(
    parameters: dict[str, Any], tuned: ResolvedParams, stats: DatasetStats
) -> list[Candidate]:
    """Vary what the user has left to "auto". Candidates that then come out alike are one."""
    if stats.rows < TINY_ROWS:
        return [Candidate("tiny", tuned, tuned)]
    effort, chosen = EFFORTS[parameters["effort"]], dict[ResolvedParams, Candidate]()
    final_rate = racing_rate = tuned.learning_rate
    if not stats.has_spread:  # whose rate is high already, and whose spread a higher one upsets
        final_rate = round(min(final_rate * effort.rate, FASTEST_RATE), 3)
        racing_rate = round(min(final_rate * effort.haste, FASTEST_RATE), 3)
    for name in effort.recipes:
        values = _values(RECIPES[name], parameters, tuned, stats)
        final, racing = (
            _resolved(parameters, values | {"learning_rate": rate}, stats)
            for rate in (final_rate, racing_rate)
        )
        racing = replace(racing, random_state=member_seed(tuned, len(chosen)))
        chosen.setdefault(final, Candidate(name, racing, final))
    return list(chosen.values())


def _values(
    recipe: Recipe, parameters: dict[str, Any], tuned: ResolvedParams, stats: DatasetStats
) -> dict[str, Any]:
    """A recipe as parameters. The reasons for no limit on leaves or columns hold for each."""
    values: dict[str, Any] = (
        {} if recipe.vector_leaves else {"multi_strategy": "one_output_per_tree"}
    )
    leaves = _resolved(parameters, values, stats).max_leaf_nodes
    return values | {
        "max_leaf_nodes": leaves and round(leaves * recipe.leaves),
        "max_features": tuned.max_features and recipe.columns,
        "splitter": recipe.splitter,
        "derived_features": (*tuned.derived_features, *recipe.features),
    }


def _resolved(
    parameters: dict[str, Any], values: dict[str, Any], stats: DatasetStats
) -> ResolvedParams:
    """Resolve the parameters, with these values for any that are "auto"."""
    return resolve(parameters | {k: v for k, v in values.items() if parameters[k] == "auto"}, stats)
