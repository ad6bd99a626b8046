"""What "auto" means. The rules look only at a table's size and kind."""

import math
from typing import Any, NamedTuple

# An integer `n_estimators` without early stopping gives the algorithm as other libraries run it.
TEXTBOOK: dict[str, Any] = {
    "learning_rate": 0.1,
    "early_stopping": False,
    "max_leaf_nodes": 31,
    "min_samples_leaf": 20,
    "l2_regularization": 0.0,
    "subsample": 1.0,
    "max_features": None,
    "splitter": "best",
    "blend": None,
    "target_encoding": False,
    "multi_strategy": "one_output_per_tree",
    "derived_features": (),
}
PATIENCE, LEAST_PATIENCE = 2.5, 10  # in rounds times the learning rate, and in rounds
# Bounds on the rounds times the learning rate. A random split of grouped or time-ordered rows never
# says stop, and a classifier then grows overconfident, the sooner the smaller its table is.
MOST_STEPS, STEPS_UNWATCHED, STEPS_PER_ROOT_ROW = 60.0, 12.0, 0.2
STEPS_UNDER_CAP = 25.0  # that early stopping should have room for, under an integer n_estimators
VECTOR_STEPS = 3  # times as many with vector leaves, since one tree must serve every output
TOLERANCE = 1e-4  # least relative improvement; separable classes would improve for ever
MOST_ROUNDS = 5000
FEWEST_LEAVES = 20  # that a table must have rows for, however extreme its quantiles are
# A table under this size cannot spare rows for validation or sampling, nor 20 for a leaf.
GRADIENT_ROWS, GRADIENT_SHARES = 100_000, (0.2, 0.9)  # what sampling by gradient draws
TINY_ROWS = 64
TINY = TEXTBOOK | {"n_estimators": 40, "learning_rate": 0.05, "max_leaf_nodes": 4}


class DatasetStats(NamedTuple):
    """What the rules for "auto" know of a table."""

    rows: int = TINY_ROWS
    classes: int = 0  # of a target that has one class a row
    columns: int = 1
    outputs: int = 1
    classifies: bool = False
    has_spread: bool = False  # a distribution, which gains little from small steps
    has_eval_set: bool = False
    guided_split: bool = False  # by groups or a splitter
    hessian_unit: float = 1.0  # of a row of the median weight, for a loss whose hessian is about 1
    leaf_rows: int = 1  # that the loss needs to estimate a leaf's value


def tuned(stats: DatasetStats) -> dict[str, Any]:
    """Choose the values of "auto" for a fit that stops early, or chooses its own rounds."""
    rows, many = stats.rows, stats.outputs > 2
    rate = 0.1 if stats.has_spread else 0.05 if many else 0.025
    rate *= math.sqrt(math.sqrt(max(rows / 20_000, 1)))
    return {
        "learning_rate": round(min(rate, 0.15), 3),
        "early_stopping": True,
        "max_leaf_nodes": 31 if rows < 100_000 else 63 if rows < 1_000_000 else 127,
        "min_samples_leaf": max(4, min(stats.leaf_rows, rows // FEWEST_LEAVES)),
        "l2_regularization": (0.3 if many else 1.0) * stats.hessian_unit,
        "subsample": 0.9,
        "max_features": 0.5,
        "splitter": "best",
        "blend": None,
        "target_encoding": True,
        "multi_strategy": "one_output_per_tree",
        "derived_features": ("calendar", "text"),
    }


def has_vector_leaves(parameters: dict[str, Any], stats: DatasetStats) -> bool:
    """Whether the outputs share each round's tree.

    Classes compete for the same rows, so a split that helps one tells on the others. Targets and
    labels may be unrelated, and a number of rounds is usually meant for a tree for each output.
    """
    if parameters["multi_strategy"] != "auto":
        return parameters["multi_strategy"] == "multi_output_tree" and stats.outputs > 1
    return stats.classes > 2 and stats.rows >= TINY_ROWS and parameters["n_estimators"] == "auto"


def tuned_for_vector_leaves(stats: DatasetStats) -> dict[str, Any]:
    """Change some tuned values. More leaves cost little beside the passes over every output."""
    values: dict[str, Any] = tuned(stats) | {"multi_strategy": "multi_output_tree"}
    if stats.classifies:  # whose steps are damped already
        values["l2_regularization"] = 0.1 * stats.hessian_unit
    if stats.rows >= 10_000:
        values["max_leaf_nodes"] = 2 * values["max_leaf_nodes"] + 1
    return values


def may_stop_early(parameters: dict[str, Any]) -> bool:
    """Whether early stopping is asked for, by name, by a patience or by automatic rounds."""
    if parameters["early_stopping"] != "auto":
        return bool(parameters["early_stopping"])
    return parameters["n_estimators"] == "auto" or parameters["n_iter_no_change"] != "auto"


def is_tuned(parameters: dict[str, Any]) -> bool:
    """Whether "auto" stands for the tuned values, and not for the textbook's."""
    return parameters["n_estimators"] == "auto" or may_stop_early(parameters)


def settle(parameters: dict[str, Any], stats: DatasetStats) -> dict[str, Any]:
    """Give each "auto" a value. `n_estimators` becomes the most rounds that may run."""
    cap = parameters["n_estimators"]
    automatic = is_tuned(parameters)
    is_vector = has_vector_leaves(parameters, stats)
    choices = (tuned_for_vector_leaves if is_vector else tuned)(stats) if automatic else TEXTBOOK
    if parameters["interaction_cst"] is not None:  # a draw could miss a branch's whole group
        choices = choices | {"max_features": None}
    if stats.rows < TINY_ROWS:
        choices = (TINY if automatic else TEXTBOOK) | {
            "min_samples_leaf": 1,
            "early_stopping": automatic and (stats.has_eval_set or cap != "auto"),
        }
    if automatic and cap != "auto":  # small steps must not leave the fit unfinished at its cap
        least = min(round(STEPS_UNDER_CAP / cap, 3), TEXTBOOK["learning_rate"])
        choices = choices | {"learning_rate": max(choices["learning_rate"], least)}
    if parameters["sampling_method"] == "gradient":
        least, most = GRADIENT_SHARES
        share = round(GRADIENT_ROWS / max(stats.rows, 1), 2)
        choices = choices | {"subsample": min(max(share, least), most)}
    if parameters["max_depth"] is not None:
        choices = choices | {"max_leaf_nodes": None}
    settled = parameters | {name: choices[name] for name in choices if parameters[name] == "auto"}
    rate, members = settled["learning_rate"], settled["blend"] or ()
    if settled["n_iter_no_change"] == "auto":  # the members of a blend take turns
        patience = max(LEAST_PATIENCE, rounds_for(PATIENCE, rate))
        settled["n_iter_no_change"] = patience * max(len(members), 1)
    if members and cap == "auto":
        settled["n_estimators"] = sum(member["n_estimators"] for member in members)
    elif settled["n_estimators"] == "auto":
        steps = MOST_STEPS if settled["early_stopping"] else STEPS_UNWATCHED
        if stats.classifies and not (stats.has_eval_set or stats.guided_split):
            steps = min(steps, max(STEPS_PER_ROOT_ROW * math.sqrt(stats.rows), STEPS_UNWATCHED))
        settled["n_estimators"] = rounds_for(steps * (VECTOR_STEPS if is_vector else 1), rate)
    return settled


def rounds_for(steps: float, rate: float) -> int:
    """The rounds at this learning rate that add up to `steps`."""
    return max(round(min(steps / rate, MOST_ROUNDS)), 1)
