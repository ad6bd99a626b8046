"""The `predict` command."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.cli import options
from gbdt_gpu.cli.options import column_option, say
from gbdt_gpu.cli.output import (
    STDOUT,
    TABLE_SUFFIXES,
    Columns,
    check_output,
    is_stdout,
    write_columns,
)
from gbdt_gpu.cli.readers.formats import open_sheet
from gbdt_gpu.cli.reading import load_model, read_for
from gbdt_gpu.cli.scores import COVERAGE, has_distribution


def predict(
    model_file: options.Model,
    file: options.File,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A CSV, TSV or Parquet file, or - to print CSV.")
    ] = STDOUT,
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
    first_year: options.FirstYear = None,
    missing: options.Missing = None,
) -> None:
    """Write a prediction for each row, with its probabilities, quantiles or interval."""
    check_output(output, file, model_file, suffixes=TABLE_SUFFIXES)
    model, trained = load_model(model_file, device)
    if coverage is not None and not has_distribution(model):
        raise ValueError(
            "--coverage needs a model trained with --loss normal or lognormal, and calibrated: "
            "leave out --n-estimators, or add --early-stopping true."
        )
    rules = options.conventions(decimal, dates, first_year, missing)
    named = {"offset": offset or trained.get("offset")}
    expected = [*(model.schema_.names or ()), *(keep or ()), *filter(None, named.values())]
    with open_sheet(file, expected, encoding, keep_empty=True) as sheet:
        kept = sheet.find(keep or [])
        X, vectors = read_for(model, sheet, rules, named, kept)
        columns = [(sheet.names[index], sheet.verbatim(index)) for index in kept]
    columns += _predictions(model, X, vectors.get("offset"), coverage)
    write_columns(columns, output)
    if sheet.n_skipped_rows:
        say(f"The {sheet.n_skipped_rows:,} empty rows at the end of {file} get no prediction.")
    if not is_stdout(output):
        say(f"Wrote {sheet.n_rows:,} predictions to {output}.")


def _predictions(model: Any, X: Any, offset: np.ndarray | None, coverage: float | None) -> Columns:
    """The columns that suit the model's task and loss."""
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
    """A column of `values` for each label, named `prefix_label`."""
    return [(f"{prefix}_{label}", column) for label, column in zip(labels, values.T, strict=True)]
