"""The `train` command."""

import time
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer

from gbdt_gpu import GBDTClassifier
from gbdt_gpu.cli import options
from gbdt_gpu.cli.examples import Examples
from gbdt_gpu.cli.options import ROLE_KINDS, column_option, complete, say
from gbdt_gpu.cli.parameters import make_estimator, with_estimator_options
from gbdt_gpu.cli.readers.columns import column_readers
from gbdt_gpu.cli.readers.formats import open_sheet
from gbdt_gpu.cli.readers.sheet import Sheet, listing
from gbdt_gpu.cli.readers.stored import Stored
from gbdt_gpu.cli.readers.svmlight import SvmlightSheet
from gbdt_gpu.losses.registry import LOSSES, Family
from gbdt_gpu.tables.values import KIND_WORDS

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
    missing: options.Missing = None,
    **parameters: str | None,
) -> None:
    """Report a holdout score, then train on every row and save the model."""
    if not 0 <= holdout < 1:
        raise ValueError(f"--holdout must be at least 0 and below 1, not {holdout}.")
    options.check_output(output, file)
    named = {"target": target, "weight": weight, "offset": offset, "group": group}
    named |= {"time": time_column, "query": query, "position": position}
    rules = options.conventions(decimal, dates, missing)
    with open_sheet(file, [target] if target else [], encoding) as sheet:
        roles = _roles(sheet, task, named)
        dropped = {at for name in drop or () for at in sheet.matches(name) or sheet.find([name])}
        reserved = {index for role, index in roles.items() if role != "time"}
        features = _feature_columns(sheet, reserved | dropped)
        listed, label = sheet.find(categorical_features or []), roles["target"]
        chosen, reason = _stated_task(task, roles, parameters["loss"], label in listed)

        parsed = [] if isinstance(sheet, SvmlightSheet) else features
        kinds: dict[int, str | None] = {i: "label" if i in listed else None for i in parsed}
        kinds = {index: ROLE_KINDS[role] for role, index in roles.items()} | kinds
        kinds[label] = {"auto": None, "classification": "label"}.get(chosen, "number")
        read, settled = column_readers(sheet, kinds, rules, saved=[label])
        vectors = {role: complete(read[i](), role, sheet.names[i]) for role, i in roles.items()}
        names = [sheet.names[index] for index in features]
        table = (
            sheet.table(features, names)
            if isinstance(sheet, SvmlightSheet)
            else Stored((read[index]() for index in features), names, sheet.n_rows)
        )
        if chosen == "auto":
            chosen, reason = _infer_task(vectors)
            if chosen == "classification":  # labels such as 007 keep their spelling
                read, _ = column_readers(sheet, {label: "label"}, replace(rules, usual=settled))
                vectors["target"] = complete(read[label](), "target", sheet.names[label])
    print(f"Read {sheet.n_rows:,} rows. Task: {chosen}, {reason}.")

    examples = Examples.of(table, vectors).counted().in_time_order()
    model = make_estimator(chosen, parameters)
    if categorical := [sheet.names[index] for index in features if index in listed]:
        model.set_params(categorical_features=categorical)
    if holdout:
        _report_holdout(model, examples, holdout)
    start = time.perf_counter()
    examples.fit(model)
    _report_columns(model, sheet.n_rows)
    say(f"Trained on {model.device_} in {time.perf_counter() - start:.2f} s.")
    model.target_name_ = sheet.names[label]
    model.metadata_["command_line"] = {
        **{role: sheet.names[index] for role, index in roles.items() if role != "target"},
        "delimiter": sheet.delimiter,
        "conventions": settled,
        "missing": missing,
    }
    model.save(output)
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
    if task == "auto" and loss in LOSSES[Family.REGRESSION]:
        return "regression", f"since the loss is {loss}"
    return "classification" if task == "auto" and categorical_target else task, "as asked"


def _feature_columns(sheet: Sheet, excluded: set[int]) -> list[int]:
    features = []
    for index, name in enumerate(sheet.names):
        if index not in excluded and name:
            features.append(index)
        elif index not in excluded:
            say(f"Column {index + 1} has no name, so it is left out.")
    if not features:
        raise ValueError(f"{sheet.path} has no column left to learn from.")
    return sheet.find([sheet.names[index] for index in features])  # refuses repeated names


def _infer_task(vectors: dict[str, np.ndarray]) -> tuple[str, str]:
    y = vectors["target"]
    if y.dtype.kind in "Mm":
        raise ValueError("The target holds dates or durations. Turn it into numbers first.")
    count = len(set(y.tolist()))
    if y.dtype.kind == "O":
        return "classification", f"since the target is text, with {count:,} values"
    few = count <= min(_MOST_INFERRED_CLASSES, len(y) / 2) and (y == y // 1).all()
    # One offset cannot serve several classes, so with one these are counts.
    several = few and count > 2 and "offset" not in vectors
    task = "classification" if count == 2 or several else "regression"
    return task, f"since the target has {count:,} different numbers (--task overrides this)"


def _report_holdout(model: Any, examples: Examples, share: float) -> None:
    seed = model.random_state if isinstance(model.random_state, int) else 0
    by_class = isinstance(model, GBDTClassifier)
    held = examples.held_out(share, by_class, abs(seed))
    rest = examples.take(~held)
    if by_class:  # a split by group or time may leave a class on one side
        classes = set(rest.y.tolist())
        scored = held & np.array([label in classes for label in examples.y.tolist()])
        if unseen := np.sum(held & ~scored):
            say(f"The holdout score leaves out {unseen:,} rows whose class no other row has.")
        held = scored & (len(classes) > 1)
    if not held.any():
        print(f"There are too few {examples.unit} for a holdout score.")
        return
    rest.fit(model)
    test = examples.take(held)
    print(f"Holdout score on {test.describe()}: {test.scores(model)}")


def _report_columns(model: Any, n_rows: int) -> None:
    names: dict[str, list[str]] = {}
    for column in model.schema_.columns:
        names.setdefault(_KIND_WORDS[column.kind], []).append(column.name)
        if len(column.categories) > max(20, 0.9 * n_rows):
            say(f"Column {column.name!r} differs in nearly every row. If it is an id, --drop it.")
    for kind, columns in sorted(names.items()):
        print(f"Read as {kind}: {listing(columns)}")
