"""What a fresh process imports and compiles."""

import importlib
import subprocess
import sys

import pytest

import gbdt_gpu
from gbdt_gpu.cli.app import COMMANDS, main
from support import problem

# Lists in `wanted` each kernel that is compiled or read from the cache.
WATCHING = """
import numpy as np, pandas as pd
from scipy.sparse import csc_array, csr_matrix
import gbdt_gpu
from gbdt_kernels.cpu.cache import KernelCache
from support import PROBLEMS, problem, table

wanted, load = [], KernelCache.load_overload
KernelCache.load_overload = lambda *args: wanted.append((args[0]._name, args[1])) or load(*args)

def forms(X):
    for dtype in ("f4", "f8", "i8"):
        own = X.astype(dtype)
        frozen = own.copy()
        frozen.flags.writeable = False
        yield from (own, np.asfortranarray(own), own.repeat(2, 0)[::2], frozen, pd.DataFrame(own))

def sparse_forms(X):
    for dtype in ("f4", "f8", "i8"):
        yield from (kind((X * (X > 1.9)).astype(dtype)) for kind in (csr_matrix, csc_array))
"""


def run(script):
    header = f"import sys; sys.path[:] = {sys.path!r}\n"
    done = subprocess.run([sys.executable, "-c", header + script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_nothing_is_left_to_compile_after_warmup():
    run(
        WATCHING
        + """
from gbdt_gpu.cli import main
try:
    main(["warmup"])
except SystemExit as exit:
    assert exit.code == 0 and wanted
wanted.clear()
for name in PROBLEMS:
    model, X, y = problem(name, 400, levels=30, categorical_features=[0], n_estimators="auto")
    model.set_params(learning_rate=0.5, max_features_per_tree=0.8).fit(X, y)
    list(model.staged_predict(X))
X, y = table(2500)
for own in (*forms(X), *sparse_forms(X)):
    model = gbdt_gpu.GBDTRegressor(n_estimators=2, early_stopping=True).fit(own, y)
    model.predict(own), model.predict(own[:1]), model.predict(own[:50]), model.shap_values(own[:9])
gbdt_gpu.GBDTRanker(n_estimators=2).fit(X, y > 0, np.arange(2500) // 9)
gbdt_gpu.RankNet(epochs=1).fit(X, y > 0, np.arange(2500) // 9)
gbdt_gpu.GBDTRegressor(n_estimators=2).fit(gbdt_gpu.Dataset(X, y).subset(slice(9, 999)))
assert not wanted, wanted
"""
    )


def test_a_service_waits_for_kernels_only_on_its_first_request(tmp_path):
    model, X, y = problem("binary")
    model.fit(X, y).save(tmp_path / "model.gbdt")
    run(
        WATCHING
        + f"""
model, X = gbdt_gpu.load({str(tmp_path / "model.gbdt")!r}), table(3000)[0]
for each in (forms, sparse_forms):
    model.predict(next(each(X))[:1])
    wanted.clear()
    for own in each(X):
        for rows in (1, 9, 100, 3000):
            model.predict_proba(own[:rows])
    assert not wanted, wanted
"""
    )


def test_warmup_runs_on_a_gpu_too(gpu, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.estimators.warming.ROWS", gpu.size(300, 3000))
    fit, devices = gbdt_gpu.GBDTRanker.fit, set()

    def noting(*args, **options):
        devices.add(fit(*args, **options).device_)

    monkeypatch.setattr(gbdt_gpu.GBDTRanker, "fit", noting)
    gbdt_gpu.warmup("cuda")
    assert devices == {"cpu", "cuda:0"}


def test_warmup_names_a_device_that_is_not_one():
    with pytest.raises(ValueError, match="device must be"):
        gbdt_gpu.warmup("gpu")


def test_the_list_of_commands_loads_no_numerical_library():
    listed = run("""
from gbdt_gpu.cli import main
try:
    main(["--help"])
except SystemExit:
    assert not {"numpy", "numba", "sklearn", "duckdb"} & set(sys.modules)
""")
    assert all(name in listed for name in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_its_own_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    function = getattr(importlib.import_module(f"gbdt_gpu.cli.{COMMANDS[command][0]}"), command)
    assert " ".join(function.__doc__.split()[:4]) in capsys.readouterr().out


def test_every_public_name_is_there():
    assert all(getattr(gbdt_gpu, name) for name in gbdt_gpu.__all__)
    assert set(gbdt_gpu.__all__) <= set(dir(gbdt_gpu))
    assert not hasattr(gbdt_gpu, "Booster")
