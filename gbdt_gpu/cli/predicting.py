"""The `predict` command."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.cli import options
from gbdt_gpu.cli.options import column_option, say
from gbdt_gpu.cli.output import Columns, write_columns
from gbdt_gpu.cli.readers.formats import open_sheet
from gbdt_gpu.cli.readers.sheet import Sheet
from gbdt_gpu.cli.reading import load_model, read_for
from gbdt_gpu.cli.scores import COVERAGE, has_distribution


def predict(
    model_file: options.Model,
    file: options.File,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A CSV, TSV or Parquet file [default: print CSV]."),
    ] = None,
    keep: Annotated[
        list[str] | None, column_option("A column to copy to the output. May be repeated.")
    ] = None,
    coverage: Annotated[
        float | None,
        typer.Option(help=f"For a distribution, its interval's share [default: {COVERAGE}]."),
    ] = None,
    offset: options.Offset = None,
    device: options.Device = "auto",
    encoding: options.Encoding = "utf-8",
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    missing: options.Missing = None,
) -> None:
    """Write a prediction for each row, with its probabilities, quantiles or interval."""
    if output:
        options.check_output(output, file, model_file)
    model, trained = load_model(model_file, device)
    if coverage is not None and not has_distribution(model):
        raise ValueError("--coverage needs a model trained with --loss normal or lognormal.")
    rules = options.conventions(decimal, dates, missing or trained.get("missing"))
    named = {"offset": offset or trained.get("offset")}
    with open_sheet(file, model.schema_.names or (), encoding) as sheet:
        kept = sheet.find(keep or [])
        X, vectors = read_for(model, sheet, rules, named, kept)
        columns = [(sheet.names[index], _copy(sheet, index)) for index in kept]
    columns += _predictions(model, X, vectors.get("offset"), coverage)
    write_columns(columns, output)
    if sheet.n_empty_rows:
        say(f"Empty rows get no prediction, and {file} has {sheet.n_empty_rows:,}.")
    if output:
        say(f"Wrote {sheet.n_rows:,} predictions to {output}.")


def _predictions(model: Any, X: Any, offset: np.ndarray | None, coverage: float | None) -> Columns:
    if hasattr(model, "classes_"):  # one run of the trees serves both results
        scores, host = np.atleast_2d(model.decision_function(X, offset).T), CpuBackend(1)
        predicted, chances = (
            model._fit.predictions(host, scores).T,
            model._fit.probabilities(host, scores).T,
        )
    else:
        predicted = model.predict(X, offset)
    if predicted.ndim == 1:
        columns = [("prediction", predicted)]
    elif len(levels := model._loss_traits.quantiles) > 1:
        columns = _several("quantile", levels, predicted)
    else:
        columns = _several("prediction", range(predicted.shape[1]), predicted)
    if hasattr(model, "classes_"):
        columns += _several("probability", model.classes_, chances)
    elif has_distribution(model):
        low, high = model.predict_interval(X, COVERAGE if coverage is None else coverage, offset).T
        columns += [("lower", low), ("upper", high)]
    return columns


def _several(prefix: str, labels: Iterable[Any], values: np.ndarray) -> Columns:
    return [(f"{prefix}_{label}", column) for label, column in zip(labels, values.T, strict=True)]


def _copy(sheet: Sheet, index: int) -> np.ndarray:
    """A column for the output: as text, unless Parquet says that it holds plain numbers."""
    numeric = sheet.types[index].endswith(("INT", "INTEGER", "FLOAT", "DOUBLE"))
    return sheet.fetch(f"c{index}" if numeric else f"c{index}::VARCHAR")
