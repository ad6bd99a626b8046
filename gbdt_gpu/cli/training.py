"""The `train` command."""

import datetime as dt
import os
import time
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer

from gbdt_gpu import GBDTClassifier
from gbdt_gpu.cli import options
from gbdt_gpu.cli.labelled_rows import LabelledRows
from gbdt_gpu.cli.messages import listing, say
from gbdt_gpu.cli.options import column_option
from gbdt_gpu.cli.output import check_output, is_stdout, writing
from gbdt_gpu.cli.parameters import make_estimator, parsed_options, with_estimator_options
from gbdt_gpu.cli.readers.columns import ColumnReader
from gbdt_gpu.cli.readers.formats import open_sheet
from gbdt_gpu.cli.readers.sheet import Sheet, folded
from gbdt_gpu.cli.roles import ROLE_KINDS, complete
from gbdt_gpu.losses.registry import LOSSES, Family
from gbdt_gpu.tables.values import KIND_WORDS, Time

_MOST_INFERRED_CLASSES = 20
_KIND_WORDS = KIND_WORDS | {"category": "categories", "empty": "empty"}


@with_estimator_options
def train(
    file: options.File,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to save the model.")],
    target: Annotated[
        str | None, column_option("The column to predict. An SVMlight file has its own.")
    ] = None,
    task: Annotated[
        Literal["auto", "regression", "classification", "ranking"],
        typer.Option(help="What kind of model to train."),
    ] = "auto",
    weight: options.Weight = None,
    offset: options.Offset = None,
    group: Annotated[
        str | None, column_option("Rows with the same value stay on one side of every split.")
    ] = None,
    time_column: Annotated[
        str | None, column_option("Dates or numbers. Every split holds out the latest.", "--time")
    ] = None,
    query: options.Query = None,
    position: Annotated[
        str | None, column_option("For ranking from clicks, where each row was shown.")
    ] = None,
    drop: Annotated[
        list[str] | None, column_option("A column to leave out. May be repeated.")
    ] = None,
    categorical_features: Annotated[
        list[str] | None, column_option("A column to read as categories. May be repeated.")
    ] = None,
    holdout: Annotated[
        float, typer.Option(help="The share of rows that score a trial fit; 0 skips it.")
    ] = 0.2,
    encoding: options.Encoding = "utf-8",
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    first_year: options.FirstYear = None,
    missing: options.Missing = None,
    **parameters: str | None,
) -> None:
    """Report a holdout score, then train on every row and save the model."""
    if not 0 <= holdout < 1:
        raise ValueError(f"--holdout must be at least 0 and below 1, not {holdout}.")
    check_output(output, file)
    if is_stdout(output) and output != Path(os.devnull):
        raise ValueError("The report goes to standard output, so the model cannot. Name a file.")
    given = parsed_options(parameters)  # before the file, which may take minutes to read
    named = {"target": target, "weight": weight, "offset": offset, "group": group}
    named |= {"time": time_column, "query": query, "position": position}
    rules = options.conventions(decimal, dates, first_year, missing)
    with open_sheet(file, [target] if target else [], encoding) as sheet:
        roles = _roles(sheet, task, named)
        dropped = {at for name in drop or () for at in sheet.matches(name) or sheet.find([name])}
        reserved = {index for role, index in roles.items() if role != "time"}
        features = _feature_columns(sheet, reserved | dropped)
        listed, label = sheet.find(categorical_features or []), roles["target"]
        chosen, reason = _stated_task(task, roles, parameters["loss"], label in listed)

        kinds: dict[int, str | None] = {index: ROLE_KINDS[role] for role, index in roles.items()}
        kinds |= dict.fromkeys(features) | dict.fromkeys(set(listed) & set(features), "label")
        kinds[label] = {"auto": None, "classification": "label"}.get(chosen, "number")
        reader = ColumnReader(sheet, kinds, rules, saved=[label])
        read_roles = {role: reader.read(index) for role, index in roles.items()}
        table = sheet.table(features, [sheet.names[index] for index in features], reader.read)
        reader.refuse_totals()
        vectors = {x: complete(read_roles[x], x, sheet.names[i]) for x, i in roles.items()}
        if chosen == "auto":
            chosen, reason = _infer_task(vectors, folded(sheet.names[label]) in reader.units)
            if chosen == "classification":
                labels = reader.read_labels(label)
                vectors["target"] = complete(labels, "target", sheet.names[label])
        settled = reader.settled()
    print(f"Read {sheet.n_rows:,} rows. Task: {chosen}, {reason}.")

    rows = LabelledRows.of(table, vectors).counted().in_time_order()
    model = make_estimator(chosen, given)
    if categorical := [sheet.names[index] for index in features if index in listed]:
        model.set_params(categorical_features=categorical)
    if holdout:
        _report_holdout(model, rows, holdout)
    start = time.perf_counter()
    rows.fit(model)
    _report_columns(model, sheet.n_rows, reader.units)
    say(f"Trained on {model.device_} in {time.perf_counter() - start:.2f} s.")
    model.target_name_ = sheet.names[label]
    model.metadata_["command_line"] = {
        **{role: sheet.names[index] for role, index in roles.items() if role != "target"},
        "delimiter": sheet.delimiter,
        "conventions": settled,
        "missing": missing,
        "units": reader.units,
        "first_years": reader.first_years,
    }
    with writing(output) as path:
        model.save(path)
    print(f"Saved {output}, trained on all {sheet.n_rows:,} rows.")


def _roles(sheet: Sheet, task: str, named: dict[str, str | None]) -> dict[str, int]:
    """The position of the column that plays each role."""
    own = {
        "target": sheet.target,
        "query" if task in ("auto", "ranking") else "group": sheet.query_ids,
    }
    names = {role: name or own.get(role) for role, name in named.items()}
    roles = {role: sheet.find([name])[0] for role, name in names.items() if name}
    if "target" not in roles:
        raise ValueError(f"Pass --target COLUMN. The columns are {listing(sheet.names)}.")
    for first, second in combinations(roles, 2):
        if roles[first] == roles[second]:
            raise ValueError(f"--{first} and --{second} must name different columns.")
    if "query" not in roles and (task == "ranking" or "position" in roles):
        raise ValueError("Ranking needs the rows' queries. Pass --query COLUMN.")
    if "query" in roles and task not in ("auto", "ranking"):
        raise ValueError(f"--query is for ranking. To keep rows together in {task}, use --group.")
    return roles


def _stated_task(
    task: str, roles: dict[str, int], loss: str | None, categorical_target: bool
) -> tuple[str, str]:
    """The task that the options settle, and why. It is "auto" if only the target can tell."""
    if "query" in roles:
        return "ranking", "since the rows have query ids"
    families = {"regression": Family.REGRESSION, "classification": Family.CLASSIFICATION}
    for name, family in families.items():
        if task == "auto" and loss in LOSSES[family]:
            return name, f"since the loss is {loss}"
    return "classification" if task == "auto" and categorical_target else task, "as asked"


def _feature_columns(sheet: Sheet, excluded: set[int]) -> list[int]:
    """Every other column but a data frame's index, which often tells how the rows were sorted."""
    for index in sorted(set(sheet.row_labels) - excluded):
        why = f"is a saved index, {sheet.names[index]!r}" if sheet.names[index] else "has no name"
        say(f"Column {index + 1} {why}, so it is left out.")
    features = sorted(set(range(len(sheet.names))) - excluded - set(sheet.row_labels))
    if not features:
        raise ValueError(f"{sheet.path} has no column left to learn from.")
    return sheet.find([sheet.names[index] for index in features])  # refuses repeated names


def _infer_task(vectors: dict[str, np.ndarray], has_unit: bool) -> tuple[str, str]:
    """The task that the target shows, and why. It raises where the target could serve either."""
    y = vectors["target"]
    if y.dtype.kind in "Mm" or isinstance(y[0], Time | dt.time):
        raise ValueError("The target holds dates, times or durations. Turn it into numbers first.")
    if y.dtype.kind == "O":
        if (count := len(set(y.tolist()))) > max(_MOST_INFERRED_CLASSES, len(y) / 2):
            raise ValueError(
                f"The target is text that differs in most rows, such as {y[0]!r}. Write it as "
                "plain numbers, or pass --task classification if these are classes."
            )
        return "classification", f"since the target is text, with {count:,} values"
    values, sizes = np.unique(y, return_counts=True)
    count = len(values)
    few = count <= min(_MOST_INFERRED_CLASSES, len(y) / 2) and (y == y // 1).all()
    # One offset cannot serve several classes, so with one these are counts.
    several = few and count > 2 and "offset" not in vectors and not has_unit
    if several and 3 * sizes[-1] < sizes.max():
        raise ValueError(
            f"The target's {count} whole numbers thin out towards {values[-1]}, so they could be "
            "counts or classes. Pass --task regression, --loss poisson or --task classification."
        )
    task = "classification" if count == 2 or several else "regression"
    return task, f"since the target has {count:,} different numbers (--task overrides this)"


def _report_holdout(model: Any, rows: LabelledRows, share: float) -> None:
    """Fit on the other rows, and print the score on about this share of them."""
    seed = model.random_state if isinstance(model.random_state, int) else 0
    by_class = isinstance(model, GBDTClassifier)
    held = rows.held_out(share, by_class, abs(seed))
    rest = rows.take(~held)
    if by_class:  # a split by group or time may leave a class on one side
        classes = set(rest.y.tolist())
        scored = held & np.array([label in classes for label in rows.y.tolist()])
        if unseen := np.sum(held & ~scored):
            say(f"The holdout score leaves out {unseen:,} rows whose class no other row has.")
        held = scored & (len(classes) > 1)
    if not held.any():
        print(f"There are too few {rows.parts} for a holdout score.")
        return
    rest.fit(model)
    test = rows.take(held)
    print(f"Holdout score on {test.describe()}: {test.score_line(model)}")


def _report_columns(model: Any, n_rows: int, units: dict[str, str]) -> None:
    """Print the kind that each feature was read as, and the units that were dropped."""
    names: dict[str, list[str]] = {}
    texts = model._fitted.model.text_columns
    for index, column in enumerate(model.schema_.columns):
        is_text = index in texts
        names.setdefault("text" if is_text else _KIND_WORDS[column.kind], []).append(column.name)
        if len(column.categories) > max(20, 0.9 * n_rows) and not is_text:
            say(f"Column {column.name!r} differs in nearly every row. If it is an id, --drop it.")
    for kind, columns in sorted(names.items()):
        print(f"Read as {kind}: {listing(columns)}")
    for name, unit in units.items():
        print(f"Read {name!r} in {'hundredths, as 0.12 for 12%' if unit == '%' else unit}.")
