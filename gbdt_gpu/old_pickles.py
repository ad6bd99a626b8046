"""Opening the pickles of versions 0.1 and 0.2, which name classes by where they were then."""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

# Old name to present name, both under `gbdt_gpu`.
MOVED = {
    "binning.Binning": "binning.mapper.BinMapper",
    "callbacks.Checkpoint": "training.callbacks.Checkpoint",
    "cross_validation.CrossValidation": "estimators.cross_validation.CrossValidation",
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
# These are packages now, whose `__init__` imports nothing.
STILL_THERE = {"binning", "dataset", "model"}


def _upgrade_model(state: dict[str, Any]) -> None:
    from gbdt_gpu.model.links import link_named

    state["bin_mapper"], state["link"] = state.pop("binning"), link_named(state["link"])


def _upgrade_fit(state: dict[str, Any]) -> None:
    state["params"] = state.pop("recipe")


def _upgrade_derived(state: dict[str, Any]) -> type | None:
    """A lookup without keys stood for a copy of its column."""
    from gbdt_gpu.tables.derived import ColumnCopy

    return ColumnCopy if state["keys"] is None else None


def _upgrade_dataset(dataset: dict[str, Any]) -> None:
    """A Dataset's store held its bins too."""
    from gbdt_gpu.dataset.bins import Bins

    old, store = vars(dataset["store"]), type(dataset["store"])(dataset["store"]._source)
    dataset["store"] = store if old["_picked"] is None else store.subset(old["_picked"])
    names = "settings", "schema", "binning", "_codes", "_columns", "device"
    dataset["bins"] = Bins(*(old[name] for name in names))


# Each changes an old instance's attributes in place, and may return another class for it.
UPGRADES: dict[str, Callable[[dict[str, Any]], type | None]] = {
    "dataset.Dataset": _upgrade_dataset,
    "derived.Derived": _upgrade_derived,
    "model.Model": _upgrade_model,
    "run.Fit": _upgrade_fit,
}


def _upgrading(present: Any, upgrade: Callable[[dict[str, Any]], type | None]) -> type:
    """A class whose instances turn into `present` ones as they are unpickled."""

    class Old(present):
        def __setstate__(self, state: dict[str, Any]) -> None:
            object.__setattr__(self, "__class__", upgrade(state) or present)  # which may be frozen
            self.__dict__.update(state)

    return Old


def _find_old_class(module: str, name: str) -> Any:
    """What stands for a class that was once in `module`. This is that module's `__getattr__`."""
    if (old := f"{module}.{name}") not in MOVED:
        raise AttributeError(f"module 'gbdt_gpu.{module}' has no attribute {name!r}")
    home, _, name = MOVED[old].rpartition(".")
    present = getattr(importlib.import_module(f"gbdt_gpu.{home}"), name)
    if old == "binning.Binning":  # it is called, and 0.1 passes only its edges, padded
        return lambda edges, *starts: present(edges, *starts) if starts else present.of(edges)
    return _upgrading(present, UPGRADES[old]) if old in UPGRADES else present


def register_old_modules() -> None:
    """Let `pickle` find each old name. The classes are imported only when it asks for them."""
    for old in {"stores", *(old.rpartition(".")[0] for old in MOVED)}:
        name = f"gbdt_gpu.{old}"
        module = importlib.import_module(name) if old in STILL_THERE else ModuleType(name)
        vars(sys.modules.setdefault(name, module))["__getattr__"] = partial(_find_old_class, old)
