"""Compiling kernels with no driver: for every generation of card, and into a safe cache."""

import ast
import json
import os
import pickle
import re
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from emulator import kernels
from emulator.ptx.program import Program
from gbdt_gpu.cli.checking import trials
from gbdt_kernels import cuda
from gbdt_kernels.cuda import cubins, workers
from gbdt_kernels.cuda.errors import DeviceError
from gbdt_kernels.cuda.signatures import ArrayKind, Build, Cubin, Kernel
from gbdt_kernels.rules.elementary import exp64

pytest.importorskip("numba_cuda")

EXP = Build(Kernel("rows.exponentiate"), (ArrayKind(np.dtype("f8"), 1),), (9, 0))
FLOAT64_ARITHMETIC = re.compile(rb"\b(?:add|sub|mul|div|min|max|abs|neg|setp|cvt)[\w.]*\.f64")
MOST_STACK = 64  # bytes of spilled registers and of local arrays that are not in registers


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done


def kernels_in_source():
    """Each public function, other than a rule, of the modules that use the compiler's `cuda`."""
    return {
        f"{path.stem}.{node.name}"
        for path in Path(cuda.__file__).parent.glob("*.py")
        if "compiler import cuda\n" in path.read_text()
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.FunctionDef) and not node.decorator_list and node.name[0] != "_"
    }


def test_every_kernel_assembles_for_every_generation(machine):
    """`gbdt-gpu check` launches them all, but for a cluster's."""
    launched = set()
    machine.observer = lambda kernel, counters: launched.add(kernel.name)
    for _, trial in trials(300, 0):
        trial("cuda")
    assert kernels_in_source() - launched == {"histogram.list_summed"}

    builds = {
        (b.kernel.name, b.batched): b for b in kernels.builds.values() if b.capability == (9, 0)
    }
    printed = python(
        Path(__file__).with_name("assemble.py"), input=pickle.dumps([*builds.values()])
    )
    found = list(map(json.loads, printed.stdout.splitlines()))
    assert len(found) == 4 * len({name for name, _ in builds})
    assert [each for each in found if each[2] > MOST_STACK] == []
    for code, build in kernels.builds.items():  # workstation cards are slow in float64
        if re.match("scan|histogram|partition|plan|sparse|leaves.sum", build.kernel.name):
            assert len(FLOAT64_ARITHMETIC.findall(code)) <= build.kernel.name.startswith("plan")


OLDER_LINKER = """
import pickle, re, sys
from gbdt_kernels.cuda import compiler

def link(code, kind, build, output, link=compiler.link):
    if kind == "LTOIR":
        raise compiler.LinkError("may need newer version of nvJitLink library")
    if b".version 8.0" not in code:
        raise compiler.LinkError("Unsupported .version; current version is '8.0'")
    return link(code, kind, build, output)

compiler.link, build = link, pickle.load(sys.stdin.buffer)
made = [compiler.compile_kernel(build, output).code for output in ("cubin", "ptx")]
sys.stdout.buffer.write(pickle.dumps(made))
"""


def test_an_older_linker_gets_ptx_that_gives_the_same_bits():
    cubin, ptx = pickle.loads(python("-c", OLDER_LINKER, input=pickle.dumps(EXP)).stdout)
    assert cubin.startswith(b"\x7fELF")
    assert not kernels.INEXACT.findall(ptx.decode())
    values = np.linspace(-30, 30, 99)
    expected, start = [exp64(value) for value in values], values.ctypes.data
    Program(ptx.decode()).launch(1, 64, [start, 99], [(start, start + values.nbytes, start)])
    assert values.tolist() == expected


def test_a_failure_gives_the_linkers_log():
    script = (
        "import pickle, sys; from gbdt_kernels.cuda import compiler\n"
        "try: compiler.link(b'.version 1.0 junk', 'PTX', pickle.load(sys.stdin.buffer), 'cubin')\n"
        "except compiler.LinkError as error: print(error)"
    )
    assert b"line 1" in python("-c", script, input=pickle.dumps(EXP)).stdout


def test_a_worker_reports_its_error_and_is_replaced_if_it_dies():
    with pytest.raises(DeviceError, match=r"rows\.absent did not compile.*no attribute 'absent'"):
        workers.compile_elsewhere(EXP._replace(kernel=Kernel("rows.absent")), "cubin")
    for worker in workers._idle:
        worker.kill()
        worker.wait()
    assert workers.compile_elsewhere(EXP, "cubin").code.startswith(b"\x7fELF")


def test_kernels_compile_side_by_side(machine, monkeypatch):
    from gbdt_kernels.cuda.device import compile_together

    together, compiled = threading.Barrier(2, timeout=60), []
    monkeypatch.setattr(cubins, "cubin_for", lambda b: compiled.append(b) or together.wait())
    compile_together([SimpleNamespace(ordinal=0, build=name, shared=0) for name in "abab"], cores=2)
    assert sorted(compiled) == ["a", "b"]


CACHED = """
import pickle, sys
from gbdt_kernels.cuda.cubins import cubin_for

cubin = cubin_for(pickle.load(sys.stdin.buffer))
print(cubin.code[:4], cubin.entry.encode() in cubin.code, "numba.cuda" in sys.modules)
"""


def test_a_later_process_reads_the_cache_and_none_imports_the_compiler(tmp_path):
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    cold, warm = (python("-c", CACHED, input=pickle.dumps(EXP), env=environment) for _ in range(2))
    assert cold.stdout.decode().strip() == r"b'\x7fELF' True False"
    assert cold.stderr.count(b"compiling kernels") == 1
    assert (warm.stdout, warm.stderr) == (cold.stdout, b"")


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Asks for a kernel as a new process would, and tells whether it had to be compiled."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    calls, cubin = [], Cubin(bytes(range(200)), "entry")
    monkeypatch.setattr(cubins, "compile_elsewhere", lambda *_: calls.append(1) or cubin)

    def ask(build=EXP):
        calls.clear()
        assert cubins.cubin_for.__wrapped__(build) == cubin
        return bool(calls)

    return ask


def test_each_toolchain_and_card_has_its_own_kernels(compiles, monkeypatch):
    assert [compiles(), compiles(), compiles(EXP._replace(capability=(8, 9)))] == [1, 0, 1]
    versions = cubins.tool_versions()
    monkeypatch.setattr(cubins, "tool_versions", lambda: versions | {"cuda-bindings": "12.9.0"})
    assert "cuda-bindings" in versions
    assert compiles()


def test_a_damaged_cache_costs_only_a_recompile(compiles, tmp_path):
    compiles()
    (path,) = tmp_path.rglob("*.zip")
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        assert compiles()
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x88]) + whole[at + 1 :])
        compiles()  # which checks the result, whether or not this byte mattered
    assert not compiles()


def test_a_cache_that_cannot_be_written_costs_only_a_recompile(compiles, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    assert [compiles(), compiles()] == [True, True]
