"""Arguments that several commands share, and the checks that go with them."""

import codecs
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer

from gbdt_gpu.cli.readers.conventions import Conventions
from gbdt_gpu.cli.readers.stored import Values
from gbdt_gpu.tables.cells import Coded
from gbdt_gpu.tables.held import array_of

COVERAGE = 0.9  # of a distribution's interval
# How to read the column that plays each role. None infers it.
ROLE_KINDS = {
    "target": "number",
    "weight": "number",
    "offset": "number",
    "position": "number",
    "group": "label",
    "query": "label",
    "time": None,
}


def _known_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise typer.BadParameter(f"{name!r} is not a known text encoding.") from None


def column_option(text: str, *flags: str) -> Any:
    """An option whose value names a column."""
    return typer.Option(*flags, help=text, metavar="COLUMN")


File = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="A CSV, TSV, Parquet or SVMlight file, a Parquet folder, or - for a pipe.",
    ),
]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, or cuda:1 and so on.")]
Weight = Annotated[str | None, column_option("The column of row weights.")]
Offset = Annotated[str | None, column_option("The column of offsets, on the link scale.")]
Query = Annotated[str | None, column_option("The column of query ids, for ranking.")]
Encoding = Annotated[str, typer.Option(help="The text encoding of FILE.", callback=_known_encoding)]
Decimal = Annotated[
    Literal["point", "comma"] | None,
    typer.Option(help="The decimal mark, where the file does not show it."),
]
Dates = Annotated[
    Literal["day-first", "month-first", "year-first"] | None,
    typer.Option(help="How to read 01/02/2024, where the file does not show it."),
]
FirstYear = Annotated[
    int | None,
    typer.Option(min=1000, max=9900, metavar="YEAR", help="The earliest that two digits can mean."),
]
Missing = Annotated[
    list[str] | None,
    typer.Option(metavar="TEXT", help="A cell that means no value. May be repeated."),
]


def conventions(
    decimal: str | None, dates: str | None, first_year: int | None, missing: list[str] | None
) -> Conventions:
    chosen = {kind: x for kind, x in (("number", decimal), ("datetime", dates)) if x}
    return Conventions(chosen, missing=missing, first_year=first_year)


def say(message: str) -> None:
    """Tell the user something that is not the command's result."""
    typer.echo(message, err=True)


def absent(values: Values) -> np.ndarray:
    """A mask of the rows that have no value."""
    if isinstance(values, Coded):
        return np.array([level is None for level in values.levels]).take(values.codes)
    return np.ma.getmaskarray(values)


def name_rows(rows: np.ndarray) -> str:
    """The rows of a mask, for a message."""
    more = f" and {rows.sum() - 1:,} more" if rows.sum() > 1 else ""
    return f"data row {rows.argmax() + 1}{more}"


def complete(values: Values, role: str, name: str) -> np.ndarray:
    """A column with a role, such as the target, which needs a usable value in every row."""
    cells = array_of(values) if isinstance(values, Coded) else np.asarray(values)
    unusable = absent(values)
    if cells.dtype.kind == "f":
        unusable = unusable | ~np.isfinite(cells)
    problems = {"is missing or infinite": unusable}
    if role == "weight":
        problems["is negative"] = cells < 0
    for problem, rows in problems.items():
        if rows.any():
            raise ValueError(
                f"The {role} {name!r} {problem} in {name_rows(rows)}. Correct or remove such rows."
            )
    return cells
