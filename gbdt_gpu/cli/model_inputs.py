"""Reading a file for a model that is trained already."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gbdt_gpu.cli.messages import say
from gbdt_gpu.cli.readers.columns import ColumnReader
from gbdt_gpu.cli.readers.conventions import Conventions
from gbdt_gpu.cli.readers.formats import seekable
from gbdt_gpu.cli.readers.sheet import Sheet, folded
from gbdt_gpu.cli.readers.stored import Stored, Values
from gbdt_gpu.cli.roles import ROLE_KINDS, absent, complete, name_rows
from gbdt_gpu.model import model_file
from gbdt_gpu.model.model_file import Saved
from gbdt_gpu.tables import Column
from gbdt_gpu.tables.sources import SparseMatrix

_FIRST_YEAR_OF_0_2 = 1969  # with which that release, and so its models, read years of two digits


def read_model(path: Path, device: str) -> tuple[Saved, dict[str, Any]]:
    """The model, set to run on the device, and what `train` noted in it."""
    with seekable(path) as source:
        saved = model_file.read(source)
    saved.parameters["device"] = device
    return saved, saved.metadata.get("command_line", {})


def read_for(
    saved: Saved,
    sheet: Sheet,
    rules: Conventions,
    named: dict[str, str | None],
    kept: Sequence[int] = (),
) -> tuple[Stored | SparseMatrix, dict[str, np.ndarray]]:
    """The model's columns as the kinds that they had in training, and the named vectors."""
    roles = {role: sheet.find([name])[0] for role, name in named.items() if name}
    schema, classes = saved.fit.model.schema, saved.fit.task.classes
    others = {*roles.values(), *kept}
    names = schema.names_among(sheet.names)
    features = sheet.find(names) if names else sheet.in_order(len(schema.columns), others)
    columns = dict(zip(features, schema.columns, strict=True))
    kinds: dict[int, str | None] = {index: _kind(column) for index, column in columns.items()}
    known: dict[int, Any] = {index: column.codes for index, column in columns.items()}
    kinds |= {index: ROLE_KINDS[role] for role, index in roles.items()}
    if "target" in roles and classes is not None and isinstance(classes[0], str):
        kinds[roles["target"]] = "text"
        known[roles["target"]] = set(classes)
    rules = _as_trained(rules, saved.metadata.get("command_line", {}), sheet)
    reader = ColumnReader(sheet, kinds, rules, known, kept)
    blank = np.ones(sheet.n_rows, bool)

    def read(index: int) -> Values:
        blank[~absent(values := reader.read(index))] = False
        return values

    table = sheet.table(features, names or list(map(str, features)), read)
    read_roles = {role: reader.read(index) for role, index in roles.items()}
    reader.refuse_totals()
    if isinstance(table, Stored) and blank.any():
        say(f"Warning: the model's columns have no values in {name_rows(blank)}.")
    return table, {x: complete(read_roles[x], x, sheet.names[i]) for x, i in roles.items()}


def _as_trained(rules: Conventions, trained: dict[str, Any], sheet: Sheet) -> Conventions:
    """Add to the options what the training file showed."""
    if not trained:
        return replace(rules, units={})
    # Another delimiter means another source, which may write numbers and dates another way.
    same_source = trained["delimiter"] == sheet.delimiter or len(sheet.names) == 1
    earlier = dict.fromkeys(map(folded, sheet.names), _FIRST_YEAR_OF_0_2)
    return replace(
        rules,
        usual=trained["conventions"] if same_source else {},
        missing=rules.missing or trained.get("missing"),
        units=trained.get("units", {}),
        first_years=trained.get("first_years", earlier),
    )


def _kind(column: Column) -> str:
    return "text" if column.accepts & {"text", "empty"} else min(column.accepts)
