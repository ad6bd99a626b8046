"""The candidates that each `effort` races. They differ in kind, since tables want unlike models."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.training.defaults import TINY_ROWS, DatasetStats, rounds_for
from gbdt_gpu.training.resolving import member_seed, resolve

RACED = (
    "learning_rate", "max_leaf_nodes", "max_features", "splitter", "multi_strategy",
    "derived_features",
)  # fmt: skip
FASTEST_RATE = 0.3  # past this, a few rounds no longer foretell what many smaller ones would do
# Columns. In a wider table few matter and most are sparse, so random thresholds do poorly.
WIDE = 1000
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
    "random derived": Recipe(splitter="random", features=LEARNED),
    "small plain": Recipe(leaves=0.15, vector_leaves=False),
    "small random": Recipe(leaves=0.25, splitter="random", features=LEARNED),
    "medium": Recipe(leaves=0.5, columns=0.3, features=LEARNED[1:], vector_leaves=False),
    "thorough random": Recipe(
        splitter="random", columns=1.0, features=LEARNED[:2], vector_leaves=False
    ),
}


class Effort(NamedTuple):
    """How much a fit spends on choosing its settings."""

    recipes: tuple[str, ...]
    held_rows: int  # that its folds should hold out in all
    most_members: int
    racing_rate: float  # times the tuned learning rate
    final_rate: float  # likewise, for a winner that has all the weight


EFFORTS = {
    "fast": Effort(("random derived",), 1000, most_members=1, racing_rate=8, final_rate=2.4),
    "auto": Effort(tuple(RECIPES)[:5], 2000, most_members=5, racing_rate=6, final_rate=1.5),
    "best": Effort(tuple(RECIPES), 8000, most_members=6, racing_rate=4, final_rate=0.5),
}


class Candidate(NamedTuple):
    """A model that the race may choose.

    Rounds times the learning rate are best at about the same total for any small rate. So it is
    raced at a high rate, in a fraction of the rounds that its final fit takes.
    """

    name: str
    racing: ResolvedParams
    final: ResolvedParams  # if it wins alone

    def as_member(self, weight: float, racing_rounds: float) -> ResolvedParams:
        """Its parameters in the final model, which goes as far as this many rounds of the race.

        A light member's errors count for little, so it takes larger steps, and fewer trees.
        """
        final, racing_rate = self.final, self.racing.learning_rate
        rate = round(final.learning_rate / math.sqrt(weight), 3)
        rate = min(max(rate, final.learning_rate), racing_rate)  # a given rate is both bounds
        steps = min(racing_rounds * racing_rate, final.n_estimators * final.learning_rate)
        return replace(final, learning_rate=rate, n_estimators=rounds_for(steps, rate))


def candidates_for(
    parameters: dict[str, Any], tuned: ResolvedParams, stats: DatasetStats
) -> list[Candidate]:
    """Vary what the user has left to "auto". Candidates that then come out alike are one."""
    if stats.rows < TINY_ROWS:
        return [Candidate("tiny", tuned, tuned)]
    effort, chosen = EFFORTS[parameters["effort"]], dict[ResolvedParams, Candidate]()
    final_rate = racing_rate = tuned.learning_rate
    # A distribution's rate is high already, and a schedule is written for rounds of one size.
    if not stats.has_spread and parameters["learning_rate_schedule"] is None:
        final_rate = round(min(final_rate * effort.final_rate, FASTEST_RATE), 3)
        racing_rate = round(min(racing_rate * effort.racing_rate, FASTEST_RATE), 3)
    names = [n for n in effort.recipes if stats.columns <= WIDE or RECIPES[n].splitter == "best"]
    for name in names or ["small"]:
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
