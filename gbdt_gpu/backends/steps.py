"""Work that is bound to its arrays once, and done every round. `Backend.together` joins it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

Step = Callable[[], None]  # the caller keeps its arrays alive


@dataclass(frozen=True)
class InOrder:
    """Steps that each need the one before. A batch joins the first of each, then the second."""

    steps: Sequence[Step]

    def __call__(self) -> None:
        for step in self.steps:
            step()


@dataclass(frozen=True)
class Until:
    """A step to repeat until it is done. A batch may go on repeating it, which must do nothing."""

    step: Step
    is_done: Callable[[], bool]

    def __call__(self) -> None:
        self.step()
        while not self.is_done():
            self.step()
