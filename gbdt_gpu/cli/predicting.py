"""The `predict` command."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer

from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.cli import options
from gbdt_gpu.cli.messages import say
from gbdt_gpu.cli.model_inputs import read_for, read_model
from gbdt_gpu.cli.options import COVERAGE, column_option
from gbdt_gpu.cli.output import STDOUT, TABLE_SUFFIXES, check_output, is_stdout
from gbdt_gpu.cli.readers.formats import open_sheet
from gbdt_gpu.cli.writers import Columns, write_columns
from gbdt_gpu.explain.reasons import reasons_of
from gbdt_gpu.losses.registry import Family, traits_of
from gbdt_gpu.model.links import identity
from gbdt_gpu.model.model_file import Saved
from gbdt_gpu.prediction import Prediction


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
    reasons: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Add the N columns that move each row's score most."),
    ] = None,
    direction: Annotated[
        Literal["both", "up", "down"] | None,
        typer.Option(help="Give only the reasons that raise the score, or only that lower it."),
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
    if direction and not reasons:
        raise ValueError("--direction applies only with --reasons.")
    saved, trained = read_model(model_file, device)
    distribution = _calibrated_distribution(saved, model_file)
    if coverage is not None and distribution is None:
        raise ValueError(
            "--coverage needs a model trained with --loss normal or lognormal, and calibrated: "
            "leave out --n-estimators, or add --early-stopping true."
        )
    rules = options.conventions(decimal, dates, first_year, missing)
    named = {"offset": offset or trained.get("offset")}
    expected = [*(saved.fit.model.schema.names or ()), *(keep or ()), *filter(None, named.values())]
    with open_sheet(file, expected, encoding, keep_empty=True) as sheet:
        kept = sheet.find(keep or [])
        X, vectors = read_for(saved, sheet, rules, named, kept)
        columns = [(sheet.names[index], sheet.verbatim(index)) for index in kept]
    columns += _predictions(saved, X, offsets := vectors.get("offset"))
    if distribution is not None:
        ends = distribution.predict_interval(X, COVERAGE if coverage is None else coverage, offsets)
        columns += zip(("lower", "upper"), ends.T, strict=True)
    if reasons:
        choices, running = (reasons, direction or "both", None), (device, None)
        columns += reasons_of(saved.fit, X, offsets, *choices, *running).items()
    write_columns(columns, output)
    if sheet.n_skipped_rows:
        say(f"The {sheet.n_skipped_rows:,} empty rows at the end of {file} get no prediction.")
    if not is_stdout(output):
        say(f"Wrote {sheet.n_rows:,} predictions to {output}.")


def _calibrated_distribution(saved: Saved, path: Path) -> Any:
    """The estimator, if it gives intervals. Other models need none, and so no scikit-learn."""
    if not saved.fit.model.link.is_distribution:
        return None
    from gbdt_gpu.estimators.loading import estimator_of

    estimator = estimator_of(saved, path)
    return estimator if estimator._is_calibrated else None


def _predictions(saved: Saved, X: Any, offset: np.ndarray | None) -> Columns:
    """The columns that suit the model's task and loss, from one run of the trees."""
    fit, parameters, host = saved.fit, saved.parameters, CpuBackend(1)
    prediction = Prediction(fit.model, X, parameters["device"], parameters.get("n_jobs"))
    scores = np.atleast_2d(prediction.scores(offset, identity).T)
    predicted = fit.predictions(host, scores).T
    if predicted.ndim == 1:
        columns = [("prediction", predicted)]
    elif len(levels := traits_of(Family.REGRESSION, {"loss": None} | parameters).quantiles) > 1:
        columns = _several("quantile", levels, predicted)
    else:
        columns = _several("prediction", range(predicted.shape[1]), predicted)
    if fit.task.classes is not None:
        columns += _several("probability", fit.task.classes, fit.probabilities(host, scores).T)
    return columns


def _several(prefix: str, labels: Iterable[Any], values: np.ndarray) -> Columns:
    """A column of `values` for each label, named `prefix_label`."""
    return [(f"{prefix}_{label}", column) for label, column in zip(labels, values.T, strict=True)]
