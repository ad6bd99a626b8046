"""Choosing the nodes of the next wave. These kernels run as one block.

The planner alone decides the tree, and needs one node expanded. To save waves, the GPU also
expands the nodes that look likely to be needed. A wrong guess costs time and changes nothing. The
guesses and their order owe nothing to timing, so the GPUs of a cluster make the same ones.
"""

from numpy import int32

from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import (
    LEFT_FILL,
    MAX_TASKS,
    NODE,
    RIGHT_FILL,
    ROWS_PER_THREAD,
    TILE_END,
    Growth,
    chunk_rows,
    searched_node,
    searched_rows,
)
from gbdt_kernels.rules.gain import unpack_key
from gbdt_kernels.rules.planner import (
    FINISHED,
    ORIGIN,
    adopt,
    advance,
    plant,
    publish,
    schedule,
    speculation_priority,
)
from gbdt_kernels.rules.primitives import Array, rule, view
from gbdt_kernels.rules.records import NO_SLOT

PRIORITY_BITS = (
    13  # a priority is compared on its exponent and five more bits, one step of its fading
)

# The block's counters. Then come one for each bit of a priority, and one for each warp's guesses.
NEEDED, ROWS_TO_SUM, FIRST_BIT = range(3)
FIRST_WARP = FIRST_BIT + PRIORITY_BITS
WARP, MAX_THREADS = 32, 1024
BLOCK_COUNTERS = FIRST_WARP + MAX_THREADS // WARP


def plant_root(growth: Growth, sampled: Array) -> None:
    """One thread. `sampled[0]` counts the tree's rows over all the workers."""
    tree, control, held = growth.tree, growth.control[0], growth.tasks[LEFT_FILL, 0]
    plant(tree, sampled[0], held)
    _start_task(growth, 0, ORIGIN)
    control.chunk = chunk_rows(held * growth.groups, growth.blocks)
    growth.chunk_ends[0], growth.chunk_ends[1] = 0, _chunks(growth, 1, control.chunk)
    growth.tasks[TILE_END, 0], growth.tasks[LEFT_FILL, 0] = 0, held
    control.tasks, control.waves, tree.state[0].expansions = 1, 0, 1


@rule
def _start_task(growth: Growth, task: int, parent: int) -> None:
    expansion = growth.tree.state[0].expansions + task
    schedule(
        growth.tree, parent, expansion, expansion if expansion < growth.kept_slots else NO_SLOT
    )
    growth.expanded[expansion] = growth.tasks[NODE, task] = parent
    growth.tasks[LEFT_FILL, task] = growth.tasks[RIGHT_FILL, task] = 0


@rule
def _rows_to_sum(growth: Growth, search: int) -> int:
    node = growth.tree.nodes[searched_node(growth, search)]
    return node.count if node.summed else 0


@rule
def _chunks(growth: Growth, search: int, chunk: int) -> int:
    return (_rows_to_sum(growth, search) + chunk - 1) // chunk


@rule
def _adopt_best(growth: Growth) -> None:
    for search in range(cuda.threadIdx.x, 2 * growth.control[0].tasks, cuda.blockDim.x):
        node = growth.tree.nodes[searched_node(growth, search)]
        node.start, node.held = searched_rows(growth, search)
        if growth.best_keys[search]:
            position = growth.layout.positions[unpack_key(growth.best_keys[search])[1]]
            best = growth.candidates[search, growth.candidate_columns[position]]
            adopt(growth.tree, growth.layout, searched_node(growth, search), best)
            growth.best_keys[search] = 0


@rule
def _known_node(growth: Growth, known: int) -> int:
    return growth.tree.nodes[growth.expanded[known >> 1]].left + (known & 1)


@rule
def _least_useful_priority(growth: Growth, known: int, splits_left: int, counters: Array) -> int:
    """About the priority that `splits_left` of the known splits attain, by bisection."""
    t, floor = cuda.threadIdx.x, 0
    for at in range(t, known, cuda.blockDim.x):
        growth.priorities[at] = view(
            speculation_priority(growth.tree, _known_node(growth, at)), int32
        )
    for step in range(PRIORITY_BITS):
        trial, count = floor | 1 << 30 - step, 0
        for at in range(t, known, cuda.blockDim.x):
            count += growth.priorities[at] >= trial
        if count:
            cuda.atomic.add(counters, FIRST_BIT + step, count)
        cuda.syncthreads()
        if counters[FIRST_BIT + step] >= splits_left:
            floor = trial
    return max(floor, 1)


@rule
def _is_guess(growth: Growth, known: int, floor: int, needed: int) -> bool:
    index = _known_node(growth, known)
    likely = growth.priorities[known] >= floor and index != needed
    return likely and not growth.tree.nodes[index].expanded


@rule
def _count_earlier(own: int, counts: Array, counters: Array) -> tuple[int, int]:
    """The sum of `own` over the threads before this one, and over them all."""
    t = cuda.threadIdx.x
    counts[t] = own
    if own:
        cuda.atomic.add(counters, FIRST_WARP + t // WARP, own)
    cuda.syncthreads()
    earlier = total = 0
    for warp in range(MAX_THREADS // WARP):
        total += counters[FIRST_WARP + warp]
        earlier += counters[FIRST_WARP + warp] if warp < t // WARP else 0
    for other in range(t // WARP * WARP, t):
        earlier += counts[other]
    return earlier, total


@rule
def _choose_tasks(growth: Growth, counters: Array, counts: Array) -> int:
    """Start a task for the needed node and for each likely one, and return how many there are."""
    tree, t, needed = growth.tree, cuda.threadIdx.x, counters[NEEDED]
    expansions = tree.state[0].expansions
    splits_left = tree.settings[0].max_leaves - 1 - tree.state[0].splits
    floor = _least_useful_priority(growth, 2 * expansions, splits_left, counters)
    # Guesses must leave room for an expansion of each split that is still to be made.
    room = min(growth.tasks.shape[1] - 1, max(len(growth.expanded) - expansions - splits_left, 0))
    own = 0
    for at in range(t, 2 * expansions, cuda.blockDim.x):
        own += _is_guess(growth, at, floor, needed)
    guess, guesses = _count_earlier(own, counts, counters)
    for at in range(t, 2 * expansions, cuda.blockDim.x):
        if guess < room and _is_guess(growth, at, floor, needed):
            guess += 1
            growth.tasks[NODE, guess] = _known_node(growth, at)
    if t == 0:
        growth.tasks[NODE, 0] = needed
    cuda.syncthreads()
    tasks = 1 + min(guesses, room)
    if t < tasks:
        _start_task(growth, t, growth.tasks[NODE, t])
        rows = _rows_to_sum(growth, 2 * t) + _rows_to_sum(growth, 2 * t + 1)
        cuda.atomic.add(counters, ROWS_TO_SUM, rows)
    cuda.syncthreads()
    return tasks


@rule
def _list_units(growth: Growth, tasks: int, chunk: int, units: Array) -> None:
    """Write the running totals by which the other kernels find their work."""
    t, tile = cuda.threadIdx.x, ROWS_PER_THREAD * cuda.blockDim.x
    if t < tasks:
        units[0, t] = (growth.tree.nodes[growth.tasks[NODE, t]].held + tile - 1) // tile
        units[1, t] = _chunks(growth, 2 * t, chunk) + _chunks(growth, 2 * t + 1, chunk)
    cuda.syncthreads()
    if t < tasks:
        tiles = chunks = 0
        for task in range(t + 1):
            tiles, chunks = tiles + units[0, task], chunks + units[1, task]
        growth.tasks[TILE_END, t], growth.chunk_ends[2 * t + 1] = tiles, chunks
        growth.chunk_ends[2 * t] = chunks - _chunks(growth, 2 * t + 1, chunk)


def plan(growth: Growth) -> None:
    counters = cuda.shared.array(BLOCK_COUNTERS, int32)
    units = cuda.shared.array((2, MAX_TASKS), int32)
    counts = cuda.shared.array(MAX_THREADS, int32)
    tree, control, t = growth.tree, growth.control[0], cuda.threadIdx.x
    if control.tasks == 0:
        return
    for counter in range(t, BLOCK_COUNTERS, cuda.blockDim.x):
        counters[counter] = 0
    _adopt_best(growth)
    cuda.syncthreads()
    if t == 0:
        counters[NEEDED], control.tasks = advance(tree), 0
        control.waves += 1
    cuda.syncthreads()
    if counters[NEEDED] == FINISHED:
        for k in range(t, tree.state[0].splits + 1, cuda.blockDim.x):
            publish(tree, k)
        return
    tasks = _choose_tasks(growth, counters, counts)
    held = (
        counters[ROWS_TO_SUM] * tree.settings[0].rows // tree.settings[0].all_rows
    )  # or about that
    chunk = chunk_rows(held * growth.groups, growth.blocks)
    _list_units(growth, tasks, chunk, units)
    if t == 0:
        control.tasks, control.chunk = tasks, chunk
        tree.state[0].expansions += tasks
