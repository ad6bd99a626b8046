"""The boosting loop: fit a tree to the gradients, and add it times the learning rate.

One pass of the loop serves a batch of trees: those of every output of several models.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.base import GrowerInputs, Step
from gbdt_gpu.binning.mapper import padded
from gbdt_gpu.losses.base import Leaves, Loss, squared_scale
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.model.ensemble import FittedTree, Model
from gbdt_gpu.model.parameters import NOT_NEGATIVE, check
from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.training.constraints import keep_monotone
from gbdt_gpu.training.gradient_sampling import GradientSampler
from gbdt_gpu.training.layout import Features
from gbdt_gpu.training.resolving import tree_settings
from gbdt_gpu.training.rounds import Rounds
from gbdt_gpu.training.vector_leaves import VectorLeaves, check_vector_leaves, projected_rows
from gbdt_kernels.cpu.assembly import UNITS, assemble, assemble_vectors
from gbdt_kernels.cpu.jobs import on_this_thread
from gbdt_kernels.rules.draws import draw, own_seed
from gbdt_kernels.rules.leaf_reductions import Pass
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import H, Trees

MAX_GAIN_UNIT = 2.0**800  # gains stay finite, and in proportion, for targets near the float limits
SEEDED_ROUNDS = 128  # whose seeds are drawn at once


class Steps(NamedTuple):
    """A round's work, stage by stage. The steps of a stage do not depend on each other."""

    gradients: list[Step]
    projecting: list[Step]  # for vector leaves
    sampling: list[Step]
    growing: list[Step]
    valuing: list[Step]  # the leaves: a line search, or the sums of vector leaves
    assembling: list[Step]  # on the host
    adding: list[Step]
    measuring: list[Step]


class Booster:
    """One model's side of the loop. It keeps its trees, and the scores of its training rows."""

    def __init__(
        self,
        backend: Backend,
        X_binned: Array,
        labels: Labels,
        features: Features,
        loss: Loss,
        params: ResolvedParams,
        start: Model,
        prior_rounds: int = 0,
        schedule: Any = None,
    ) -> None:
        """`prior_rounds` are of the stages before `start`. `schedule` is that of the rate."""
        partition = labels.partition
        self.backend, self._features, self._loss = backend, features, loss
        self._labels = loss.to_device(backend, labels, start.base_scores)
        if start.n_rounds:
            backend.add_trees(start.forest, X_binned, self._labels.rows.scores)
        settings = tree_settings(params, labels, loss, features)
        self._settings, self._units = settings, _units(params, labels, loss)
        self._sampling_group_ids = backend.upload(_sampling_group_ids(labels))
        widest = features.widest_layout(int(settings["tree_features"][0]))
        rows, self._samplers = self._labels.rows, []
        is_vector = params.multi_strategy == "multi_output_tree" and loss.n_outputs > 1
        if is_vector:
            check_vector_leaves(loss, features.directions)
            rows = projected_rows(self._labels)
        searched = rows.grad_hess
        if settings["by_gradient"][0]:
            self._samplers = [GradientSampler(backend, searched, partition, params.subsample)]
            searched = self._samplers[0].searched
        inputs = GrowerInputs(X_binned, rows, settings, self._sampling_group_ids, widest, searched)
        self._grower = backend.grower(inputs, partition)
        self._draws_features = settings["tree_features"][0] < len(features.usable)
        if not self._draws_features:
            self._grower.use(widest)

        trees = self._grower.trees
        self._seeds, self._finite = trees.state["seed"], trees.state["finite"]
        self.rounds, self._prior_rounds = start.n_rounds, prior_rounds
        self._seeds_to_come = _seeds(params, prior_rounds + self.rounds, len(trees[0]))
        self._rate, self._schedule = params.learning_rate, schedule
        n_trees, max_leaves = trees.values.shape
        self._rounds = Rounds(n_trees, max_leaves, loss.n_outputs // n_trees)
        self.latest = self._rounds.latest  # of the last round, with room to spare at the ends
        self._vectors, self._values = None, trees.values  # by output and leaf
        if is_vector:
            values, sizes = self.latest.values.reshape(max_leaves, -1), loss.gradient_sizes(labels)
            self._vectors = VectorLeaves(self._labels, sizes, inputs, self._grower, values)
            self._values = values.T

    def steps(self) -> Steps:
        """Bind a round's work."""
        grower, outputs = self._grower, range(self._loss.n_outputs)
        by_leaf = self._rounds.counts, self._rounds.hessians
        arguments = grower.trees, self._settings, self._units, self.latest, *by_leaf
        searched = outputs if self._loss.has_line_search else ()
        searches = [self._searching(output) for output in searched]
        if vectors := self._vectors:
            passes = vectors.passes
            projecting, valuing = [passes.projecting()], searches or [vectors.summing()]
            assembly = partial(assemble_vectors, *arguments, passes.tops, passes.sums)
            adding = [passes.adding()]
        else:
            projecting, valuing = [], searches
            assembly, adding = partial(assemble, *arguments), grower.adding()
        return Steps(
            gradients=[self._loss.gradient_step(self._labels)],
            projecting=projecting,
            sampling=[sampler.step(self._seeds) for sampler in self._samplers],
            growing=[self._growing_in_turn()] if self._draws_features else grower.growing(),
            valuing=valuing,
            assembling=[on_this_thread(assembly(threads=1, work=1))],
            adding=adding,
            measuring=[],
        )

    def open_round(self) -> None:
        self._seeds[:] = next(self._seeds_to_come)
        if self._schedule is not None:
            rate = self._rate * _factor(self._schedule, self._prior_rounds + self.rounds)
            self._units["learning_rate"] = rate
            if rate:
                outputs = range(self._loss.n_outputs)
                self._units["step_limit"] = [self._loss.step_limit(k, rate) for k in outputs]

    def check_round(self) -> None:
        if not all(self._finite.tolist()):
            raise ValueError(
                f"The gradients are not finite in round {self._prior_rounds + self.rounds + 1}. "
                "Lower learning_rate, or check the loss if it is your own."
            )

    def close_round(self) -> None:
        self._rounds.keep_latest()
        self.rounds += 1

    def trees(self, rounds: int | None = None) -> list[FittedTree]:
        """The trees that it has grown, or those of its first rounds."""
        return self._rounds.trees(rounds)

    def trees_of(self, round_: int) -> list[FittedTree]:
        """The trees of one of the rounds that it has grown."""
        return self._rounds.trees(round_ + 1, first=round_)

    def _growing_in_turn(self) -> Step:
        """Bind the growth of each tree on its own draw of features. A grower holds one draw."""
        count, steps = int(self._settings["tree_features"][0]), list[Step]()
        growers, n_trees = self._grower.twins(), len(self._seeds)

        def draw_features(outputs: range) -> None:
            for grower, output in zip(growers, outputs, strict=False):
                grower.use(self._features.drawn_layout(own_seed(int(self._seeds[output])), count))

        for first in range(0, n_trees, len(growers)):
            outputs = range(first, min(first + len(growers), n_trees))
            growing = [growers[output - first].growing_one(output) for output in outputs]
            steps += [partial(draw_features, outputs), self.backend.together(growing)]
        return self.backend.in_order(steps)

    def _searching(self, output: int) -> Step:
        """Bind the giving to each leaf of the value of one output at which the loss is least."""
        trees, settings = self._grower.trees, self._settings[0]
        tree, values = 0 if self._vectors else output, self._values[output]
        sample = int(settings["sample_below"]), self._sampling_group_ids
        now = Pass(int(settings["rows"]), *sample, output, int(settings["sum_bits"]))
        leaves = Leaves(self._grower.leaves[tree], len(values), trees.state[tree : tree + 1], now)
        steps = [self._loss.line_search(self._labels, leaves, values)]
        if (directions := self._features.directions).any():
            steps.append(partial(_make_monotone, trees, tree, directions, values))
        return self.backend.in_order(steps)


class Loop:
    """Boosts some models side by side. Each is the same as it would be alone."""

    def __init__(self, boosters: Sequence[Booster], steps: Sequence[Steps]) -> None:
        """`steps` are those of the boosters, with any that follow their trees elsewhere."""
        self._boosters, backend = boosters, boosters[0].backend
        stages = Steps(*(list(itertools.chain(*own)) for own in zip(*steps, strict=True)))
        joined = [backend.together(stage) for stage in stages if stage]
        until_grown = sum(map(bool, stages[: Steps._fields.index("valuing")]))
        self._growing, self._finishing = joined[:until_grown], joined[until_grown:]

    def boost(self) -> None:
        """Give each model one more round."""
        for booster in self._boosters:
            booster.open_round()
        for stage in self._growing:
            stage()
        for booster in self._boosters:
            booster.check_round()
        for stage in self._finishing:
            stage()
        for booster in self._boosters:
            booster.close_round()


def _make_monotone(trees: Trees, tree: int, directions: np.ndarray, values: np.ndarray) -> None:
    """Move the values that a line search found, so that they obey the constraints."""
    state = trees.state[tree]
    count = int(state["splits"])
    hessians = trees.leaf_sums[tree, : count + 1, H] / float(state["leaf_h_scale"])
    own = values[: count + 1]
    own[:] = keep_monotone(trees.splits[tree, :count], directions, own, hessians)


def _seeds(params: ResolvedParams, first_round: int, trees: int) -> Iterator[np.ndarray]:
    """The seeds of each round's trees; see `own_seed`."""
    for first in itertools.count(first_round, SEEDED_ROUNDS):
        rounds = np.arange(first, first + SEEDED_ROUNDS)[:, None]
        since_drawn = rounds % params.subsample_period
        numbers = (rounds - since_drawn) * trees + np.arange(trees)
        yield from draw(params.random_state, numbers) | since_drawn << 32


def _factor(schedule: Any, round_: int) -> float:
    """What a `learning_rate_schedule` gives for one round."""
    factor = schedule(round_) if callable(schedule) else schedule[min(round_, len(schedule) - 1)]
    check(f"learning_rate_schedule({round_})", factor, [NOT_NEGATIVE])
    return float(factor)


def _units(params: ResolvedParams, labels: Labels, loss: Loss) -> np.ndarray:
    """Make the UNITS of each output."""
    rate, hessian = params.learning_rate, labels.weight_unit / loss.h_scale
    gain = hessian * squared_scale(loss.h_scale / loss.g_scale)
    gain = min(max(gain, 1 / MAX_GAIN_UNIT), MAX_GAIN_UNIT)
    shared = hessian, gain, loss.has_line_search
    own = [
        (rate, loss.step_limit(k, rate), loss.damping, loss.score_unit(k), *shared)
        for k in range(loss.n_outputs)
    ]
    return np.array(own, UNITS)


def _sampling_group_ids(labels: Labels) -> np.ndarray:
    """What sampling draws for, by padded row: a whole query, or a row's number in the table.

    It is empty when each row can use its own position.
    """
    if labels.queries is None and not labels.partition.is_distributed:
        return np.zeros(0, np.int32)
    ids = labels.partition.rows if labels.queries is None else labels.queries
    return np.pad(ids.astype(np.int32), (0, padded(len(ids)) - len(ids)))
