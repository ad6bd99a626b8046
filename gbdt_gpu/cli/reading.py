"""Reading a file for a model that is trained already."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import gbdt_gpu
from gbdt_gpu.cli.columns import Conventions, Values, column_readers
from gbdt_gpu.cli.options import ROLE_KINDS, absent, complete, name_rows, say
from gbdt_gpu.cli.sheet import Sheet
from gbdt_gpu.cli.stored import Stored
from gbdt_gpu.cli.svmlight import SvmlightSheet
from gbdt_gpu.tables import Column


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
) -> tuple[Stored, dict[str, np.ndarray]]:
    """The model's columns as the kinds that they had in training, and the named vectors."""
    roles = {role: sheet.find([name])[0] for role, name in named.items() if name}
    columns = model.schema_.columns
    names = model.schema_.names
    if not names and isinstance(sheet, SvmlightSheet):
        names = sheet.first_features(len(columns))
    if names:
        features = sheet.find(names)
    else:
        features = [i for i in range(len(sheet.names)) if i not in (*roles.values(), *kept)]
        names = list(map(str, features))
        if len(features) != len(columns):
            raise ValueError(
                f"The model's {len(columns)} columns have no names, so they are read in order, "
                f"but {sheet.path} has {len(features)} to read."
            )
    kinds: dict[int, str | None] = dict(zip(features, map(_kind, columns), strict=True))
    known = {index: column.codes for index, column in zip(features, columns, strict=True)}
    kinds |= {index: ROLE_KINDS[role] for role, index in roles.items()}
    if "target" in roles and isinstance(getattr(model, "classes_", [0])[0], str):
        kinds[roles["target"]] = "text"
        known[roles["target"]] = set(model.classes_)
    trained = model.metadata_.get("command_line", {})
    # Another delimiter means another source, which may write numbers and dates another way.
    if trained and trained["delimiter"] == sheet.delimiter:
        rules = replace(rules, usual=trained["conventions"])
    read, _ = column_readers(sheet, kinds, rules, known, kept)
    blank = np.ones(sheet.n_rows, bool)

    def noted(values: Values) -> Values:
        blank[~absent(values)] = False
        return values

    table = Stored((noted(read[index]()) for index in features), names, sheet.n_rows)
    if blank.any():
        say(f"Warning: the model's columns have no values in {name_rows(blank)}.")
    vectors = {role: complete(read[i](), role, sheet.names[i]) for role, i in roles.items()}
    return table, vectors


def _kind(column: Column) -> str:
    return "text" if column.accepts & {"text", "empty"} else min(column.accepts)
