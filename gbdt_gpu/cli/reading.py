"""Reading a file for a model that is trained already."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import gbdt_gpu
from gbdt_gpu.cli.options import ROLE_KINDS, absent, complete, name_rows, say
from gbdt_gpu.cli.readers.columns import Conventions, Values, column_readers
from gbdt_gpu.cli.readers.sheet import Sheet
from gbdt_gpu.cli.readers.stored import Stored
from gbdt_gpu.cli.readers.svmlight import SvmlightSheet
from gbdt_gpu.tables import Column, Schema
from gbdt_gpu.tables.sources import SparseMatrix


def load_model(path: Path, device: str) -> tuple[Any, dict[str, Any]]:
    """The model, and what `train` noted in it."""
    model = gbdt_gpu.load(path).set_params(device=device)
    return model, model.metadata_.get("command_line", {})


def read_for(
    model: Any,
    sheet: Sheet,
    rules: Conventions,
    named: dict[str, str | None],
    kept: Sequence[int] = (),
) -> tuple[Stored | SparseMatrix, dict[str, np.ndarray]]:
    """The model's columns as the kinds that they had in training, and the named vectors."""
    roles = {role: sheet.find([name])[0] for role, name in named.items() if name}
    features, names = _features(model.schema_, sheet, {*roles.values(), *kept})
    columns = dict(zip(features, model.schema_.columns, strict=True))
    parsed = {} if isinstance(sheet, SvmlightSheet) else columns
    kinds: dict[int, str | None] = {index: _kind(column) for index, column in parsed.items()}
    known: dict[int, Any] = {index: column.codes for index, column in parsed.items()}
    kinds |= {index: ROLE_KINDS[role] for role, index in roles.items()}
    if "target" in roles and isinstance(getattr(model, "classes_", [0])[0], str):
        kinds[roles["target"]] = "text"
        known[roles["target"]] = set(model.classes_)
    trained = model.metadata_.get("command_line", {})
    # Another delimiter means another source, which may write numbers and dates another way.
    if trained and trained["delimiter"] == sheet.delimiter:
        rules = replace(rules, usual=trained["conventions"])
    read, _ = column_readers(sheet, kinds, rules, known, kept)
    table = (
        sheet.table(features, names)
        if isinstance(sheet, SvmlightSheet)
        else _stored((read[index]() for index in features), names, sheet.n_rows)
    )
    vectors = {role: complete(read[i](), role, sheet.names[i]) for role, i in roles.items()}
    return table, vectors


def _features(schema: Schema, sheet: Sheet, others: set[int]) -> tuple[list[int], list[str]]:
    """Where the model's columns are, and names for them."""
    names, count = schema.names_among(sheet.names), len(schema.columns)
    if not names and isinstance(sheet, SvmlightSheet):
        names = sheet.first_features(count)
    if names:
        return sheet.find(names), names
    features = [index for index in range(len(sheet.names)) if index not in others]
    if len(features) != count:
        raise ValueError(
            f"The model's {count} columns have no names, so they are read in order, "
            f"but {sheet.path} has {len(features)} to read."
        )
    return features, list(map(str, features))


def _stored(columns: Iterable[Values], names: list[str], n_rows: int) -> Stored:
    blank = np.ones(n_rows, bool)

    def noted(values: Values) -> Values:
        blank[~absent(values)] = False
        return values

    table = Stored(map(noted, columns), names, n_rows)
    if blank.any():
        say(f"Warning: the model's columns have no values in {name_rows(blank)}.")
    return table


def _kind(column: Column) -> str:
    return "text" if column.accepts & {"text", "empty"} else min(column.accepts)
