"""The model file: a ZIP of one JSON header and plain arrays. docs/model-file.md describes it."""

import contextlib
import dataclasses
import io
import json
import operator
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.model.atomic import write_whole
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.model.links import link_named, proportion
from gbdt_gpu.model.merging import pruned
from gbdt_gpu.model.parameters import check_parameters
from gbdt_gpu.model.plain_data import from_plain, to_plain
from gbdt_gpu.model.result import FitResult, ResolvedParams, Stage
from gbdt_gpu.model.sides import MOST_EDGES
from gbdt_gpu.model.tasks import Classification, Multilabel, Ranking, Regression, Survival, Task
from gbdt_gpu.tables import Schema
from gbdt_gpu.tables.conventions import Conventions
from gbdt_gpu.tables.damage import MISREADINGS, expect
from gbdt_gpu.tables.derived import Derived, Formula, families_in, kind_of_entry
from gbdt_gpu.version import __version__
from gbdt_kernels.rules.records import EVERY_OUTPUT, SPLIT, Forest, has_vector_leaves, leaf_width

FORMAT = 2  # the newest; a file is marked with the oldest that can hold its model
HEADER = "model.json"
SPLIT_FIELDS = ("feature", "leaf", "bin", "missing_right", "categorical", "gain", "categories")
# These say how to run and not what to fit. Without them, every device writes the same bytes.
RUNNING = ("device", "n_jobs", "verbose", "callbacks")
# The parameters that came with format 2, and the defaults at which format 1 can leave them out.
NEWER = {
    "handle_unknown": "ignore",
    "score_shift": "auto",
    "clip_outliers": "auto",
    "effort": "auto",
    "blend": "auto",
    "splitter": "auto",
    "sampling_method": "uniform",
    "subsample_period": 1,
    "learning_rate_schedule": None,
    "initial_score": "auto",
    "category_smoothing": None,
    "category_l2": None,
    "min_samples_category_split": None,
    "multi_strategy": "auto",
    "derived_features": "auto",
}


class Saved(NamedTuple):
    """What a model file holds. `estimator` is the name of the class that wrote it."""

    estimator: str
    parameters: dict[str, Any]
    fit: FitResult
    target_name: str | None
    metadata: dict[str, Any]


def write(path: str | os.PathLike[str], saved: Saved) -> None:
    """Write a model file, whole or not at all."""
    write_whole(path, to_bytes(saved))


def to_bytes(saved: Saved) -> bytes:
    """The content of a model file, which is the same whatever device fitted the model."""
    model = pruned(saved.fit.model)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:

        def add(name: str, content: bytes, compression: int = zipfile.ZIP_DEFLATED) -> None:
            archive.writestr(zipfile.ZipInfo(name), content, compression, compresslevel=1)

        add(HEADER, json.dumps(_header(saved, model), allow_nan=False).encode())
        for name, array in _arrays(model).items():
            np.save(buffer := io.BytesIO(), array, allow_pickle=False)
            # Floats barely shrink, and trying took most of the time.
            compression = zipfile.ZIP_STORED if array.dtype.kind == "f" else zipfile.ZIP_DEFLATED
            add(f"{name}.npy", buffer.getvalue(), compression)
    return file.getvalue()


def _header(saved: Saved, model: Model) -> dict[str, Any]:
    """The content of `model.json`. `model` is that of the fit, pruned."""
    fit = saved.fit
    parameters = {k: _storable(v) for k, v in saved.parameters.items() if k not in RUNNING}
    # A reader of format 1 lacks the newer parameters, and would apply a given spread_factor twice.
    defaults = NEWER | {"spread_factor": "auto"}
    is_newer = any(parameters.get(name, default) != default for name, default in defaults.items())
    if not is_newer:
        parameters = {k: v for k, v in parameters.items() if k not in NEWER}
    # These two have keys of their own, which a reader of format 1 ignores. To it a blend's trees
    # are ordinary ones, and a family of derived features often adds no feature.
    resolved = dataclasses.asdict(dataclasses.replace(fit.params, blend=None, derived_features=()))
    for field in dataclasses.fields(ResolvedParams):  # only the newer ones have defaults
        if resolved[field.name] == field.default:
            del resolved[field.name]
        elif field.default is not dataclasses.MISSING:
            is_newer = True
    header = {
        "format": 2 if is_newer or _needs_format_2(model, fit.task) else 1,
        "library_version": __version__,
        "estimator": saved.estimator,
        "parameters": parameters,
        "resolved": resolved,
        "schema": model.schema.to_json(),
        "task": _task_to_plain(fit.task),
        "link": model.link.name,
        "uses_offset": model.uses_offset,
        "derived": [_derived_to_plain(derived) for derived in model.derived],
        "history": to_plain(fit.history),
        "loss_state": to_plain(fit.loss_state),
        "target_name": saved.target_name,
        "metadata": to_plain(saved.metadata),
    }
    if fit.params.derived_features:
        header["derived_features"] = list(fit.params.derived_features)
    if fit.params.blend:
        header["blend"] = to_plain(list(fit.params.blend))
    if fit.best_score is not None:
        header["best_score"] = to_plain(fit.best_score)
    if fit.trials:
        header["trials"] = to_plain(list(fit.trials))
    if model.refuses_unseen:
        header["refuses_unseen"] = True
    if fit.stage:
        header["stage"] = dataclasses.asdict(fit.stage)
    if conventions := model.schema.conventions:
        header["conventions"] = {k: to_plain(v) for k, v in vars(conventions).items()}
    return header


def _needs_format_2(model: Model, task: Task) -> bool:
    """Whether a reader of format 1 would fail to predict as the model does."""
    return (
        model.schema.conventions is not None
        or model.refuses_unseen
        or model.link == proportion
        or isinstance(task, Survival)
        or has_vector_leaves(model.forest)
        or any(isinstance(derived, Formula) for derived in model.derived)
    )


def _arrays(model: Model) -> dict[str, np.ndarray]:
    """The file's arrays, by name."""
    forest = model.forest
    arrays: dict[str, Any] = {
        "base_scores": model.base_scores,
        "edge_counts": model.bin_mapper.bins.astype(np.int64) - 2,
        "edges": model.bin_mapper.edges,
        "tree_splits": np.diff(forest.first_split),
        "tree_output": forest.outputs,
        **{f"split_{name}": forest.splits[name] for name in SPLIT_FIELDS},
        "leaf_value": forest.values,
        "leaf_count": model.leaf_counts,
        "leaf_hessian": model.leaf_hessians,
    }
    for number, derived in enumerate(model.derived):
        arrays |= {f"derived_{number}_{name}": own for name, own in derived.stored()[1].items()}
    return arrays


def read(source: str | os.PathLike[str] | bytes) -> Saved:
    """Read and check a model file, given its path or its content."""
    path = "The model's content" if isinstance(source, bytes) else source
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        with damage_reported(path):
            # `ZipFile` would find the archive inside a pickle, whose parameters are outside it.
            expect(file.read(2) == b"PK", "it is no ZIP archive. If it is a pickle, unpickle it")
            archive = zipfile.ZipFile(file)
            header = json.loads(archive.read(HEADER))
            is_newer, writer = header["format"] > FORMAT, header["library_version"]
        if is_newer:
            raise ValueError(
                f"{path} is in model format {header['format']}, from gbdt_gpu {writer}. This is "
                f"gbdt_gpu {__version__}, which reads up to format {FORMAT}. Upgrade gbdt-gpu."
            )
        with damage_reported(path):
            model, task = _read_model(archive, header), _task_from_plain(header["task"])
            expect(task.fits(model.link, model.n_outputs), "the targets do not match the scores")
            history, loss_state = from_plain(header["history"]), from_plain(header["loss_state"])
            families = families_in(header.get("derived_features", ()))
            params = ResolvedParams(**header["resolved"], derived_features=families)
            stage = _read_stage(header, model)
            blend, trials = (tuple(from_plain(header.get(key, []))) for key in ("blend", "trials"))
            check_parameters({"blend": blend or None})
            params = dataclasses.replace(params, blend=blend or None)
            best_score = from_plain(header.get("best_score"))
            fit = FitResult(model, task, params, history, loss_state, stage, trials, best_score)
            parameters = {name: from_plain(value) for name, value in header["parameters"].items()}
            metadata = from_plain(header["metadata"])
            return Saved(header["estimator"], parameters, fit, header["target_name"], metadata)


@contextlib.contextmanager
def damage_reported(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn any error from reading a file's content into one that says it is damaged."""
    try:
        yield
    except (*MISREADINGS, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged, or is not a gbdt_gpu model: {error}") from error


def _storable(parameter: Any) -> Any:
    """A parameter as JSON. A function or a splitter becomes its name, which `fit` refuses."""
    try:
        return to_plain(parameter)
    except TypeError:
        return f"<unsaved {getattr(parameter, '__name__', type(parameter).__name__)}>"


def _derived_to_plain(derived: Derived) -> dict[str, Any]:
    kind = {"kind": derived.kind} if isinstance(derived, Formula) else {}
    entry = {**kind, "columns": list(derived.columns), **derived.stored()[0]}
    return {name: to_plain(value) for name, value in entry.items()}


def _task_to_plain(task: Task) -> dict[str, Any]:
    if isinstance(task, Classification):
        classes = task.classes
        plain = to_plain(classes.astype(np.int64) if classes.dtype.kind in "mM" else classes)
        return {"classes": plain, "dtype": "T" if classes.dtype.kind == "T" else classes.dtype.str}
    if isinstance(task, Multilabel):
        return {"labels": task.count}
    if isinstance(task, Survival):
        return {"survival": True}
    return {"targets": task.count} if isinstance(task, Regression) else {"ranking": True}


def _task_from_plain(data: dict[str, Any]) -> Task:
    if "classes" in data:
        return Classification(
            np.fromiter(from_plain(data["classes"]), object).astype(data["dtype"])
        )
    if "survival" in data:
        return Survival()
    if "ranking" in data:
        return Ranking()
    return Multilabel(data["labels"]) if "labels" in data else Regression(data["targets"])


def _read_stage(header: dict[str, Any], model: Model) -> Stage | None:
    if "stage" not in header:
        return None
    stage = Stage(**header["stage"])
    expect(operator.index(stage.first_round) in range(model.n_rounds), "the stage has no rounds")
    in_range = operator.index(stage.repeated_rows) >= 0 and int(stage.ending, 16) in range(2**64)
    expect(in_range, "the stage is not valid")
    return stage


def _read_schema(header: dict[str, Any]) -> Schema:
    schema = Schema.from_json(header["schema"])
    if "conventions" not in header:
        return schema
    conventions = Conventions(**{k: from_plain(v) for k, v in header["conventions"].items()})
    known = set(conventions.code_columns) <= set(np.flatnonzero(schema.categorical).tolist())
    expect(known and np.isfinite(conventions.offset_factor), "the conventions are not valid")
    return dataclasses.replace(schema, conventions=conventions)


def _read_model(archive: zipfile.ZipFile, header: dict[str, Any]) -> Model:
    """Read the trees and all that they need.

    Kernels check no index, so everything that becomes one is checked here.
    """

    def array(name: str, dtype: Any, count: int | None = None) -> np.ndarray:
        content = np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
        dtype = np.dtype(dtype)
        shape = (len(content) if count is None else count, *dtype.shape)
        expect(content.shape == shape, f"{name} has the wrong shape")
        return content.astype(dtype.base, casting="equiv")

    schema, base_scores = _read_schema(header), array("base_scores", "f8")

    def read_derived(number: int, plain: dict[str, Any]) -> Derived:
        entry = {name: from_plain(value) for name, value in plain.items()}
        columns = tuple(map(operator.index, entry["columns"]))
        expect(columns and set(columns) <= set(range(len(schema.columns))), "a column is unknown")
        return kind_of_entry(entry).restored(
            columns, entry, lambda name, *rest: array(f"derived_{number}_{name}", *rest), schema
        )

    derived = [read_derived(*each) for each in enumerate(header["derived"])]
    edge_counts = array("edge_counts", "i8", len(schema.columns) + len(derived))
    expect((edge_counts >= 0) & (edge_counts <= MOST_EDGES), "a column has too many bins")
    edges = array("edges", "f8", edge_counts.sum())
    bin_mapper = BinMapper.counted(edges, edge_counts)
    falls = np.flatnonzero(edges[1:] < edges[:-1]) + 1
    in_order = np.isin(falls, bin_mapper.starts).all() and (edges < np.inf).all()
    expect(in_order, "the bin edges are out of order")

    sizes, outputs = array("tree_splits", "i8"), len(base_scores)
    n_splits, n_trees = len(array("split_leaf", "i4")), len(sizes)
    expect((sizes >= 0) & (sizes <= n_splits) & (sizes.sum() == n_splits), "a tree's size is wrong")
    tree_outputs = array("tree_output", "i8", n_trees)
    widths = leaf_width(tree_outputs, outputs)
    expect(n_trees and int(widths.sum()) % outputs == 0, "the last round is incomplete")
    lowest = np.where((tree_outputs == EVERY_OUTPUT) & (outputs > 1), 0, tree_outputs)
    expect(lowest == (np.cumsum(widths) - widths) % outputs, "a tree adds to the wrong score")
    splits = np.zeros(n_splits, SPLIT)
    for name in SPLIT_FIELDS:
        splits[name] = array(f"split_{name}", SPLIT[name], n_splits)
    feature = splits["feature"]
    expect(
        (feature >= 0) & (feature < len(bin_mapper)), "a split is on a column that does not exist"
    )
    expect(splits["missing_right"] <= 1, "a split's missing side is not valid")
    first_split = np.cumsum([0, *sizes])
    _link_children(splits, first_split)

    n_leaves, n_values = n_splits + n_trees, ((sizes + 1) * widths).sum()
    forest = Forest(splits, array("leaf_value", "f8", n_values), first_split, tree_outputs)
    expect(np.isfinite(forest.values).all() & np.isfinite(base_scores), "a value is not finite")
    by_leaf = array("leaf_count", "i8", n_leaves), array("leaf_hessian", "f8", n_leaves)
    link, uses_offset = link_named(header["link"]), bool(header["uses_offset"])
    model = Model(
        schema, bin_mapper, link, base_scores, uses_offset, tuple(derived), forest, *by_leaf
    )
    return dataclasses.replace(model, refuses_unseen="refuses_unseen" in header)


def _link_children(splits: np.ndarray, first_split: np.ndarray) -> None:
    """Derive the children from the leaf that each split divides, so no file can hold a loop."""
    first = np.repeat(first_split[:-1], np.diff(first_split))
    k, leaf = np.arange(len(splits)) - first, splits["leaf"]
    expect((leaf >= 0) & (leaf <= k), "a split divides a leaf that does not exist")
    splits["left"], splits["right"] = ~leaf, ~(k + 1)
    # A leaf's first split is the right child of the split that made it; each later one is the left
    # child of the one before.
    order = np.argsort(first + leaf, kind="stable")
    follows = np.concatenate([[False], np.diff((first + leaf)[order]) == 0])[: len(order)]
    splits["left"][order[np.flatnonzero(follows) - 1]] = k[order[follows]]
    opening = order[~follows & (leaf[order] > 0)]
    splits["right"][first[opening] + leaf[opening] - 1] = k[opening]
