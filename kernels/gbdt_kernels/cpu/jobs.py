"""Kernels that are bound to their arguments once, and run many at a time in one native call.

Passing fifty arrays from Python takes longer than growing a small tree. A `Call` keeps them as
compiled code lays them out. Independent jobs go to teams of threads: a thread each if they are
small, and all the threads in turn if they are large.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gbdt_kernels.cpu.compiler import kernel, routine
from gbdt_kernels.cpu.thread_pool import (
    IDLE,
    MAILBOX,
    POSTED,
    STATUS,
    bind,
    call_entry,
    define_entry,
    exchange,
    in_parallel,
)
from gbdt_kernels.rules.primitives import Array, named_after

ARGUMENT_BYTES = 8192
# Work is in units of adding one word of one row to a histogram, about 3 ns.
WORK_PER_THREAD = 100_000  # that a job needs to keep a thread of its team busy
WORK_PER_CALL = 1 << 25  # for each thread, after which Python may take Ctrl-C
FUNCTION, ARGUMENTS, THREADS, WORK = range(4)  # the columns of a table of calls
FIRST, STOP, NEXT = range(STATUS + 1, STATUS + 4)  # of a table of jobs: which calls are each one's
_NO_WORKERS = np.zeros((1, MAILBOX), np.int64)


class Call(NamedTuple):
    """A kernel with its arguments."""

    function: int  # the address of its entry
    memory: np.ndarray  # the arguments as compiled code reads them
    threads: int  # the most that its scratch has room for
    work: int
    arguments: tuple[Any, ...]  # so that the arrays stay alive


def teams_for(threads: int, jobs: int, work: int) -> int:
    """How many teams of threads should take jobs that each have this much work."""
    return max(1, min(jobs, threads, threads * WORK_PER_THREAD // max(work, 1)))


def bound(body: Callable[..., bool | None]) -> Callable[..., Call]:
    """Let Python bind the arguments of `body(thread_pool, ...)` that follow its thread pool.

    A body that returns False has paused, and is called again.
    """
    routine(body)

    def keep(thread_pool: Array, arguments: Any, memory: Array) -> tuple[int, int]:
        return _keep(body, thread_pool, arguments, memory)

    keeper = kernel(named_after(body, keep))

    @functools.wraps(body)
    def call(*arguments: Any, threads: int, work: int) -> Call:
        memory = np.empty(ARGUMENT_BYTES // 8, np.int64)
        function, size = keeper(_NO_WORKERS, arguments, memory)
        return Call(function, memory[: size // 8 + 1].copy(), threads, work, arguments)

    return call


class Jobs:
    """Runs some jobs whenever it is called. A job is calls in order, and depends on no other."""

    def __init__(self, thread_pool: np.ndarray, jobs: Sequence[Sequence[Call]]) -> None:
        self.jobs, self._thread_pool = jobs, thread_pool

    @functools.cached_property
    def _tables(self) -> tuple[np.ndarray, ...]:
        rows = [(c.function, c.memory.ctypes.data, c.threads, c.work) for j in self.jobs for c in j]
        progress = np.zeros((len(self.jobs), MAILBOX), np.int64)
        bounds = np.cumsum([0, *map(len, self.jobs)])
        progress[:, FIRST] = progress[:, NEXT] = bounds[:-1]
        progress[:, STOP] = bounds[1:]
        threads = len(self._thread_pool)
        count = teams_for(threads, len(self.jobs), max(row[WORK] for row in rows))
        teams = self._thread_pool[: threads - threads % count].reshape(count, -1, MAILBOX)
        # A team's first mailbox is its leader's.
        return teams.reshape(count, -1), teams, np.array(rows, np.int64), progress

    def __call__(self) -> None:
        while not _run(*self._tables):
            pass


def on_this_thread(call: Call) -> Jobs:
    """Make a job that needs no thread pool."""
    return Jobs(_NO_WORKERS, [[call]])


@routine
def _run_team(team: int, count: int, teams: Array, calls: Array, progress: Array) -> None:
    """Take jobs until none is left, or it is time to pause.

    Each team starts on the same job every time, so that its arrays are likely still in cache.
    """
    thread_pool, work = teams[team], 0
    for turn in range(len(progress)):
        job = progress[(turn + team * len(progress) // count) % len(progress)]
        if not exchange(job, POSTED, IDLE):
            continue
        while job[NEXT] < job[STOP]:
            call = calls[job[NEXT]]
            if work > WORK_PER_CALL * len(thread_pool):
                return
            if not _resume(call[FUNCTION], call[ARGUMENTS], thread_pool[: call[THREADS]]):
                return
            job[NEXT] += 1
            work += call[WORK]


@kernel
def _run(leaders: Array, teams: Array, calls: Array, progress: Array) -> bool:
    """Work on the jobs for a while, and return whether all are finished."""
    for job in range(len(progress)):
        progress[job, STATUS] = POSTED
    in_parallel(leaders, len(leaders), bind(_run_team, (teams, calls, progress)))
    for job in range(len(progress)):
        if progress[job, NEXT] < progress[job, STOP]:
            return False
    for job in range(len(progress)):
        progress[job, NEXT] = progress[job, FIRST]
    return True


@intrinsic
def _keep(typing: Any, body: Any, thread_pool: Any, arguments: Any, memory: Any) -> Any:
    """Copy the arguments to `memory`. Return the address of an entry to `body`, and their size."""
    called = typing.resolve_function_type(body, (thread_pool, *arguments), {})

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        packed, word = values[2], ir.IntType(64)
        size = context.get_abi_sizeof(packed.type)
        assert size < ARGUMENT_BYTES
        data = context.make_array(memory)(context, builder, values[3]).data
        builder.store(packed, builder.bitcast(data, packed.type.as_pointer()))

        def enter(inner: Any, address: Any, pool: Any, _: Any) -> Any:
            pool = inner.load(inner.inttoptr(pool, values[1].type.as_pointer()))
            own = inner.load(inner.inttoptr(address, packed.type.as_pointer()))
            given = [pool, *cgutils.unpack_tuple(inner, own)]
            result = context.get_function(body, called)(inner, given)
            return result if called.return_type == types.boolean else cgutils.true_bit

        entry = define_entry(context, builder, enter)
        return context.make_tuple(builder, signature.return_type, [entry, word(size)])

    return types.UniTuple(types.int64, 2)(body, thread_pool, arguments, memory), lower


@intrinsic
def _resume(typing: Any, function: Any, address: Any, thread_pool: Any) -> Any:
    """Make a `Call` with these threads, and say whether it has finished."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(64)
        pool = builder.ptrtoint(cgutils.alloca_once_value(builder, values[2]), word)
        return call_entry(context, builder, values[0], values[1], pool, word(0))

    return types.boolean(types.int64, types.int64, thread_pool), lower
