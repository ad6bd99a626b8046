"""The host's part in a round: it gives the grown trees their leaf values, and applies shrinkage."""

from numpy import float64

from gbdt_kernels.cpu.jobs import bound
from gbdt_kernels.rules.elementary import clip
from gbdt_kernels.rules.primitives import Array, Record, cast, rule
from gbdt_kernels.rules.records import COUNT, Forest, G, H, Trees, record_type

TINY = 2.0**-500

# How the sums of one output's trees become the user's numbers.
UNITS = record_type(
    learning_rate="f8",
    step_limit="f8",  # of a Newton step, before shrinkage
    score="f8",  # for a Newton step of 1
    hessian="f8",
    gain="f8",
    searched="?",  # a line search has set the leaves' values
)


@rule
def _newton_step(settings: Record, state: Record, leaf: Record, g: int, hessian: float) -> float:
    """A leaf's regularised Newton step, within its monotone bounds."""
    downhill = g / -cast(state.leaf_g_scale, float64)
    if settings.l1:
        downhill -= clip(downhill, -settings.l1, settings.l1)
    # The search saw rounded hessians, so a leaf's exact sum may fall short of the least.
    least = settings.min_hessian if settings.min_hessian else TINY
    step = downhill / (max(hessian, least) + settings.l2)
    if settings.constrained:
        unit = cast(state.h_scale, float64) / cast(state.g_scale, float64)
        step = clip(step, leaf.low * unit, leaf.high * unit)
    return step


@bound
def assemble(
    thread_pool: Array, trees: Trees, settings: Array, units: Array, forest: Forest, counts: Array,
    hessians: Array,
) -> None:  # fmt: skip
    """Set `trees.values`, and lay the trees end to end, with their leaves' counts and hessians."""
    for t in range(len(units)):
        state, unit, first = trees.state[t], units[t], forest.first_split[t]
        forest.first_split[t + 1] = first + state.splits
        g_scale = cast(state.g_scale, float64)
        gain_unit = unit.gain * (cast(state.h_scale, float64) / (g_scale * g_scale))
        for k in range(state.splits):
            forest.splits[first + k] = trees.splits[t, k]
            forest.splits[first + k].gain *= gain_unit
        for k in range(state.splits + 1):
            leaf, value = trees.leaves[t, k], trees.values[t, k]
            hessian = trees.leaf_sums[t, k, H] / cast(state.leaf_h_scale, float64)
            if not unit.searched:
                step = _newton_step(settings[0], state, leaf, trees.leaf_sums[t, k, G], hessian)
                value = clip(step, -unit.step_limit, unit.step_limit) * unit.score
            forest.values[first + t + k] = trees.values[t, k] = value * unit.learning_rate
            count = trees.leaf_sums[t, k, COUNT] if settings[0].by_gradient else leaf.count
            counts[first + t + k], hessians[first + t + k] = count, hessian * unit.hessian
