"""Running several fits a round at a time, so that one batch grows the trees of them all."""

from collections.abc import Generator, Sequence
from typing import TypeVar

from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.training.trainer import Batch, Trainer

Result = TypeVar("Result")
# Work that boosts. It yields the trainers that need one more round, and goes on once they have it.
Boosting = Generator[list[Trainer], None, Result]

# Each model has its own copy of its bins, so only so many are held at once. Past this many columns
# a table is likely to be sparse, and the rule may not ask, since the answer could shape a model.
CELLS_AT_ONCE, COUNTED_COLUMNS = 1 << 26, 1000


def run_in_lockstep(tasks: Sequence[Boosting[Result]]) -> list[Result]:
    """Take each task to its end, and return their results."""
    results: dict[int, Result] = {}
    batch, in_batch = None, list[Trainer]()
    while len(results) < len(tasks):
        wanted: list[Trainer] = []
        for number, task in enumerate(tasks):
            if number not in results:
                try:
                    wanted += next(task)
                except StopIteration as end:
                    results[number] = end.value
        if wanted != in_batch:
            batch, in_batch = Batch(wanted) if wanted else None, wanted
        if batch:
            batch.step()
    return [results[number] for number in range(len(tasks))]


def room_for(tables: Sequence[Dataset]) -> int:
    """How many sets of models, each with one on each of these tables, to hold at once."""
    cells = sum(len(data) * min(data.shape[1], COUNTED_COLUMNS) for data in tables)
    return max(CELLS_AT_ONCE // max(cells, 1), 1)
