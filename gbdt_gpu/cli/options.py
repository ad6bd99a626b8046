"""The arguments and options that several commands share."""

import codecs
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gbdt_gpu.cli.readers.conventions import Conventions

COVERAGE = 0.9  # of a distribution's interval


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
