"""What the options and the training file say about cells that could be read in two ways."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gbdt_gpu.cli.readers.sheet import tidy

MISSING = ("", "null", "nan", "<na>", "#n/a", "n/a", "na")  # the least likely to be a value first
_MISSING_UNLESS_TEXT = ("none", "nat", "-nan", "?", "-", ".", "\\n")


@dataclass
class Conventions:
    """What settles a cell that could be read in two ways."""

    chosen: dict[str, str] = field(default_factory=dict)  # by an option, for each kind of column
    usual: dict[str, str] = field(default_factory=dict)  # by the training file, likewise
    missing: Sequence[str] | None = None
    first_year: int | None = None
    # What training found in each column, by its folded name. The units are None while training.
    units: dict[str, str] | None = None
    first_years: dict[str, int] = field(default_factory=dict)

    @cached_property
    def markers(self) -> set[str]:
        """The cells that may mean no value in any column, in lower case."""
        return {"", *(tidy(word).lower() for word in self.missing or MISSING)}

    @cached_property
    def blanks(self) -> set[str]:
        """Those that do among numbers and dates."""
        return {*self.markers, *MISSING, *_MISSING_UNLESS_TEXT}
