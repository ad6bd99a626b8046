"""The `evaluate` and `report` commands, which read a file that has the true values."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from gbdt_gpu import GBDTRanker, GBDTSurvival
from gbdt_gpu.cli import options
from gbdt_gpu.cli.labelled_rows import LabelledRows
from gbdt_gpu.cli.messages import say
from gbdt_gpu.cli.model_inputs import read_for, read_model
from gbdt_gpu.cli.options import column_option
from gbdt_gpu.cli.output import PAGE_SUFFIXES, check_output, writing
from gbdt_gpu.cli.readers.formats import open_sheet
from gbdt_gpu.estimators.loading import estimator_of


@dataclass(frozen=True)
class ScoringOptions:
    """The arguments and options that both commands take."""

    model_file: options.Model
    file: options.File
    target: Annotated[
        str | None, column_option("The column of true values [default: as in training].")
    ] = None
    query: options.Query = None
    weight: options.Weight = None
    offset: options.Offset = None
    device: options.Device = "auto"
    encoding: options.Encoding = "utf-8"
    decimal: options.Decimal = None
    dates: options.Dates = None
    first_year: options.FirstYear = None
    missing: options.Missing = None

    def read(self) -> tuple[Any, LabelledRows, str | None]:
        """The model, the rows, and the name of the column that weighs them."""
        saved, trained = read_model(self.model_file, self.device)
        model = estimator_of(saved, self.model_file)
        if isinstance(model, GBDTSurvival):
            raise ValueError("A survival model's target is two columns, so score it from Python.")
        rules = options.conventions(self.decimal, self.dates, self.first_year, self.missing)
        target, ranks = self.target or model.target_name_, isinstance(model, GBDTRanker)
        expected = [*filter(None, [target]), *(model.schema_.names or ())]
        with open_sheet(self.file, expected, self.encoding) as sheet:
            usual = {"target": model.target_name_, **trained}
            if "weight" in usual and not sheet.matches(usual["weight"]):
                del usual["weight"]
            own = {"target": sheet.target, "query": sheet.query_ids if ranks else None}
            named = {
                role: getattr(self, role) or own.get(role) or usual.get(role)
                for role in ("target", "query", "weight", "offset")
            }
            if not named["target"]:
                raise ValueError(
                    "The model does not record its target's name. Pass --target COLUMN."
                )
            if ranks and not named["query"]:
                raise ValueError("A ranking model is scored by query. Pass --query COLUMN.")
            if named["query"] and not ranks:
                raise ValueError("--query applies only to a ranking model.")
            return model, LabelledRows.of(*read_for(saved, sheet, rules, named)), named["weight"]


def _with_scoring_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of `ScoringOptions` in place of the command's first parameter."""

    @functools.wraps(command)
    def run(**given: Any) -> None:
        common = {each.name: given.pop(each.name) for each in fields(ScoringOptions)}
        command(ScoringOptions(**common), **given)

    shared = list(inspect.signature(ScoringOptions).parameters.values())
    own = list(inspect.signature(command).parameters.values())[1:]
    run.__signature__ = inspect.Signature(shared[:2] + own + shared[2:])  # type: ignore[attr-defined]
    return run


@_with_scoring_options
def evaluate(given: ScoringOptions) -> None:
    """Score a model on a file that has the true values."""
    model, rows, weight = given.read()
    weighted = f", weighted by {weight!r}" if weight else ""
    print(f"Score on {len(rows.y):,} rows{weighted}: {rows.counted().score_line(model)}")


@_with_scoring_options
def report(
    given: ScoringOptions,
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")],
) -> None:
    """Write one web page of metrics and charts, from a file that has the true values."""
    check_output(output, given.file, given.model_file, suffixes=PAGE_SUFFIXES)
    model, rows, _ = given.read()
    page = model.report(rows.table, rows.y, rows.sample_weight, rows.offset, rows.qid)
    with writing(output) as path:
        page.save(path)
    say(f"Wrote a report on {len(rows.y):,} rows to {output}.")
