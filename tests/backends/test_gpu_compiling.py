"""Every kernel compiles for every supported generation of card, with no driver."""

import inspect
import os
import re
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from emulator.compiling import ARCHITECTURES, check_compiles, kernels_in_source, recording
from gbdt_kernels.cuda.signatures import Kernel
from gbdt_kernels.rules import leaf_reductions, losses, metrics
from support import problem

pytest.importorskip("numba_cuda")

TESTED_ELSEWHERE = ("shap.", "sparse_histogram.", "ranking.", "histogram.list_summed")
FLOAT64_ARITHMETIC = re.compile(r"\b(?:add|sub|mul|div|min|max|abs|neg|setp|cvt)[\w.]*\.f64")
_launches = {}


@pytest.fixture
def launches(gpu):
    """The kernels of a fit that uses them all, with the arguments that it gives them."""
    if not _launches:
        model, X, y = problem(
            "absolute_error", 60, levels=6, n_estimators=1, max_leaf_nodes=2, device="cuda",
            categorical_features=[1], early_stopping=True,
        )  # fmt: skip
        classifier, _, labels = problem("binary", 60, n_estimators=1)
        with recording() as recorded:
            model.fit(X, y).apply(X)
            classifier.fit(X, labels).set_params(device="cuda").predict_proba(X)
        _launches.update({launch.kernel.name: launch for launch in recorded.values()})
    return _launches


def test_the_fit_launches_every_kernel(launches):
    ours = {name for name in kernels_in_source() if not name.startswith(TESTED_ELSEWHERE)}
    assert set(launches) == ours


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_kernels_compile(launches, architecture):
    for name, launch in launches.items():
        if name == "histogram.sum_histograms":
            launch = launch._replace(kernel=Kernel(name, 2 if architecture == "sm_75" else 4))
        ptx = check_compiles(launch, architecture)
        if name.startswith(("scan.", "histogram.")):  # workstation cards are slow in float64
            assert not FLOAT64_ARITHMETIC.findall(ptx), name


def rules_of(module, *parameters):
    return [
        function
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__
        and not name.startswith("_")
        and tuple(inspect.signature(function).parameters)[:3] == parameters
    ]


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("rows.each_row", rules_of(losses, "rows", "at")),
        ("rows.sum_rows", rules_of(metrics, "rows", "at")),
        ("rows.reduce_by_leaf", rules_of(leaf_reductions, "rows", "at", "now")),
    ],
)
def test_every_rule_for_rows_compiles(launches, name, rules):
    assert launches[name].kernel.variant in rules
    for rule in rules:
        check_compiles(launches[name]._replace(kernel=Kernel(name, rule)), "sm_89")


def test_binning_compiles_for_float32(launches):
    launch = launches["binning.bin_values"]
    single = [type(kind)(np.dtype("f4"), kind.ndim, kind.layout) for kind in launch.kinds[:2]]
    assert ".f32" in check_compiles(launch._replace(kinds=(*single, *launch.kinds[2:])), "sm_89")


def test_the_check_notices_a_fused_multiply_add(launches):
    with (
        mock.patch("gbdt_kernels.cuda.compiler.EXACT", ["-fma=1"]),
        pytest.raises(AssertionError, match="round otherwise"),
    ):
        check_compiles(launches["rows.exponentiate"], "sm_89")


CACHED = """
import sys
import numpy as np
from gbdt_kernels.cuda.cubins import cubin_for
from gbdt_kernels.cuda.signatures import ArrayKind, Kernel

for capability in [(8, 9), (9, 0)]:
    kinds = (ArrayKind(np.dtype("f8"), 1, "C"),)
    print(*cubin_for(Kernel("rows.exponentiate"), kinds, capability, (256, 2)))
print("gbdt_kernels.cuda.compiler" in sys.modules or "numba.cuda" in sys.modules)
"""


def test_a_warm_start_reads_cubins_and_never_imports_the_compiler(tmp_path):
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    cold, warm = (
        subprocess.run(
            [sys.executable, "-c", CACHED], env=environment, capture_output=True, text=True
        )
        for _ in range(2)
    )
    assert cold.stderr.count("compiling kernels") == 1, cold.stderr
    assert cold.stdout.endswith("True\n")
    assert (warm.stdout, warm.stderr) == (cold.stdout.replace("True\n", "False\n"), "")
    assert len(list(tmp_path.rglob("*.cubin"))) == 2
