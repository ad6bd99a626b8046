"""Opening the pickles of versions 0.1 and 0.2, which name classes by where they were then."""

import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

# Old name to present name, both under `gbdt_gpu`.
MOVED = {
    "binning.Binning": "binning.mapper.BinMapper",
    "callbacks.Checkpoint": "training.callbacks.Checkpoint",
    "dataset.Dataset": "dataset.dataset.Dataset",
    "derived.Derived": "tables.derived.CategoryLookup",
    "model.Model": "model.ensemble.Model",
    "recipe.Recipe": "model.result.ResolvedParams",
    "run.Fit": "model.result.FitResult",
    "sparse_bins.SparseBins": "binning.sparse.SparseBins",
    "stores.base.BinSettings": "dataset.bins.BinSettings",
    "stores.in_memory.SparseStore": "dataset.stores.in_memory.SparseStore",
    "stores.in_memory.TableStore": "dataset.stores.in_memory.TableStore",
    "tasks.Classification": "model.tasks.Classification",
    "tasks.Multilabel": "model.tasks.Multilabel",
    "tasks.Ranking": "model.tasks.Ranking",
    "tasks.Regression": "model.tasks.Regression",
}
RENAMED_ATTRIBUTES = {
    "dataset.Dataset": {},
    "derived.Derived": {},
    "model.Model": {"binning": "bin_mapper"},
    "run.Fit": {"recipe": "params"},
}
# These are packages now, whose `__init__` imports nothing.
STILL_THERE = {"binning", "dataset", "model"}


def _old_classes_of(module: str) -> Callable[[str], type]:
    """A module's `__getattr__`, which finds the classes that were once in it."""

    def find(name: str) -> type:
        old = f"{module}.{name}".removeprefix("gbdt_gpu.")
        if old not in MOVED:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home, _, name = MOVED[old].rpartition(".")
        present = getattr(importlib.import_module(f"gbdt_gpu.{home}"), name)
        return _renaming(present, RENAMED_ATTRIBUTES[old]) if old in RENAMED_ATTRIBUTES else present

    return find


def _renaming(present: Any, names: dict[str, str]) -> type:
    """A class whose instances turn into `present` ones as they are unpickled."""

    class Old(present):
        def __setstate__(self, state: dict[str, Any]) -> None:
            self.__dict__.update({names.get(name, name): value for name, value in state.items()})
            object.__setattr__(self, "__class__", present)  # which may be frozen
            _retype(self)

    return Old


def _retype(instance: Any) -> None:
    """A link was its name, and a lookup without keys stood for a copy of a column."""
    from gbdt_gpu.model.links import link_named
    from gbdt_gpu.tables.derived import ColumnCopy

    state = vars(instance)
    if "link" in state:
        state["link"] = link_named(state["link"])
    if state.get("keys", ()) is None:
        object.__setattr__(instance, "__class__", ColumnCopy)
    if "store" in state and "bins" not in state:
        _part_store_from_bins(state)


def _part_store_from_bins(dataset: dict[str, Any]) -> None:
    """A Dataset's store held its bins too."""
    from gbdt_gpu.dataset.bins import Bins

    old, store = vars(dataset["store"]), type(dataset["store"])(dataset["store"]._source)
    dataset["store"] = store if old["_picked"] is None else store.subset(old["_picked"])[0]
    names = "settings", "schema", "schema", "binning", "_codes", "_columns", "device"
    dataset["bins"] = Bins(*(old[name] for name in names))


def register_old_modules() -> None:
    """Let `pickle` find each old name. The classes are imported only when it asks for them."""
    for old in {"stores", *(old.rpartition(".")[0] for old in MOVED)}:
        name = f"gbdt_gpu.{old}"
        module = importlib.import_module(name) if old in STILL_THERE else ModuleType(name)
        vars(sys.modules.setdefault(name, module))["__getattr__"] = _old_classes_of(name)
