"""The host's part in a round: it gives the grown trees their leaf values, and applies shrinkage."""

from numpy import float64

from gbdt_kernels.cpu.jobs import bound
from gbdt_kernels.rules.elementary import clip
from gbdt_kernels.rules.primitives import Array, Record, cast, rule
from gbdt_kernels.rules.records import COUNT, Forest, G, H, Trees, record_type
from gbdt_kernels.rules.vector_leaves import sum_unit

TINY = 2.0**-500

# How the sums of one output's trees become the user's numbers.
UNITS = record_type(
    learning_rate="f8",
    step_limit="f8",  # of a Newton step, before shrinkage
    damping="f8",  # of a vector leaf's step; see `Loss.damping`
    score="f8",  # for a Newton step of 1
    hessian="f8",
    gain="f8",
    searched="?",  # a line search has set the leaves' values
)


@rule
def _newton_step(settings: Record, g: float, hessian: float, damping: float) -> float:
    """A leaf's regularised Newton step."""
    downhill = -g
    if settings.l1:
        downhill -= clip(downhill, -settings.l1, settings.l1)
    # A sum may fall short of the least, since the search saw rounded hessians, or their mean.
    least = settings.min_hessian if settings.min_hessian else TINY
    return downhill / (max(hessian, least) + settings.l2 + damping * abs(downhill))


@rule
def _value_of(step: float, unit: Record) -> float:
    return clip(step, -unit.step_limit, unit.step_limit) * unit.score


@rule
def _hessian_of(trees: Trees, t: int, leaf: int) -> float:
    return trees.leaf_sums[t, leaf, H] / cast(trees.state[t].leaf_h_scale, float64)


@rule
def _lay_out(
    trees: Trees, t: int, settings: Record, unit: Record, forest: Forest, counts: Array,
    hessians: Array,
) -> None:  # fmt: skip
    """Put a tree after those before it, with its leaves' counts and hessians, but no values."""
    state, first = trees.state[t], forest.first_split[t]
    forest.first_split[t + 1] = first + state.splits
    g_scale = cast(state.g_scale, float64)
    gain_unit = unit.gain * (cast(state.h_scale, float64) / (g_scale * g_scale))
    for k in range(state.splits):
        forest.splits[first + k] = trees.splits[t, k]
        forest.splits[first + k].gain *= gain_unit
    for k in range(state.splits + 1):
        count = trees.leaf_sums[t, k, COUNT] if settings.by_gradient else trees.leaves[t, k].count
        counts[first + t + k] = count
        hessians[first + t + k] = _hessian_of(trees, t, k) * unit.hessian


@bound
def assemble(
    thread_pool: Array, trees: Trees, settings: Array, units: Array, forest: Forest, counts: Array,
    hessians: Array,
) -> None:  # fmt: skip
    """Set `trees.values`, and lay the trees end to end, with their leaves' counts and hessians."""
    for t in range(len(units)):
        state, unit, first = trees.state[t], units[t], forest.first_split[t]
        _lay_out(trees, t, settings[0], unit, forest, counts, hessians)
        for k in range(state.splits + 1):
            leaf, value = trees.leaves[t, k], trees.values[t, k]
            if not unit.searched:
                g = trees.leaf_sums[t, k, G] / cast(state.leaf_g_scale, float64)
                step = _newton_step(settings[0], g, _hessian_of(trees, t, k), 0.0)
                if settings[0].constrained:  # within the leaf's monotone bounds
                    scale = cast(state.h_scale, float64) / cast(state.g_scale, float64)
                    step = clip(step, leaf.low * scale, leaf.high * scale)
                value = _value_of(step, unit)
            forest.values[first + t + k] = trees.values[t, k] = value * unit.learning_rate


@bound
def assemble_vectors(
    thread_pool: Array, trees: Trees, settings: Array, units: Array, forest: Forest, counts: Array,
    hessians: Array, tops: Array, sums: Array,
) -> None:  # fmt: skip
    """As `assemble`, for one tree with vector leaves. Its values are in the forest alone."""
    _lay_out(trees, 0, settings[0], units[0], forest, counts, hessians)
    for output in range(len(units)):
        unit, g_at, h_at = units[output], 2 * output + G, 2 * output + H
        g_unit = sum_unit(tops[g_at], settings[0].sum_bits)
        h_unit = sum_unit(tops[h_at], settings[0].sum_bits)
        for k in range(trees.state[0].splits + 1):
            value = forest.values[k * len(units) + output]
            if not unit.searched:
                g, hessian = sums[k, g_at] * g_unit, sums[k, h_at] * h_unit
                value = _value_of(_newton_step(settings[0], g, hessian, unit.damping), unit)
            forest.values[k * len(units) + output] = value * unit.learning_rate
