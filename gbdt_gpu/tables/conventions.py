"""The ways in which another library reads its input, which a model imported from it keeps."""

from dataclasses import dataclass

from gbdt_gpu.tables.values import Value

OTHER_CODE = -1  # the category, if a column of codes has it, of every number that is no other


@dataclass(frozen=True)
class Conventions:
    """Where a model's library reads a table or an offset otherwise than gbdt_gpu does."""

    # An entry that a sparse matrix lacks is missing, and not zero.
    absent_is_missing: bool = False
    # A matrix of integers is rounded to float32.
    integers_as_float32: bool = False
    # The model's names have underscores where a table's may have spaces.
    spaces_as_underscores: bool = False
    # The categorical columns that hold the library's own codes. A fraction is dropped.
    code_columns: tuple[int, ...] = ()
    # In those columns, a pandas category stands for its position among the frame's levels.
    pandas_gives_codes: bool = False
    # The levels of each categorical column in turn, if the model does not say which columns those
    # are. They are a table's columns of text or categories, and stand for their positions here.
    unplaced_categories: tuple[tuple[Value, ...], ...] = ()
    # An offset takes the place of the base scores, and is not added to them.
    offset_replaces_base: bool = False
    # The trees' values were multiplied by this, so an offset must be too.
    offset_factor: float = 1.0

    @property
    def recodes(self) -> bool:
        """Whether some column is not read by its kind and categories alone."""
        return bool(self.code_columns or self.unplaced_categories)
