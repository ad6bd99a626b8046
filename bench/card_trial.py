"""Try the project on a real GPU within ten minutes: tests, benchmark, sanitizer and profiles.

It runs from a clone with nothing installed but the dependencies, pytest, pandas, psutil and any
peers. The steps go most important first. Each writes to its own file as it runs, and a step that
fails or overruns its time does not stop the rest. `summary.md` says how each ended.
"""

import argparse
import importlib.util
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import joblib

ROOT = Path(__file__).parents[1]
GPU_PEERS = "falcata bonsai xgboost lightgbm-cuda"
SANITIZE = "compute-sanitizer --error-exitcode 1 --report-api-errors no --tool"


class Step(NamedTuple):
    name: str
    share: float  # of the time; what a step leaves over goes to the later ones
    command: str


def steps(args: argparse.Namespace) -> list[Step]:
    python, scale = shlex.quote(sys.executable), args.scale
    check, card = f"{python} -m gbdt_gpu check", f"{python} bench/card.py"
    tests = f"{python} -m pytest -m gpu -v --tb=short -rsfE --skip-missing"
    if importlib.util.find_spec("xdist"):
        tests += f" -n {min(joblib.cpu_count(), 8)}"
    rounds = f"--rounds {max(round(100 * scale), 2)}"
    fit = f"{python} bench/fit.py --device cuda --scale {scale} {rounds} --peers {GPU_PEERS}"
    real = f"{python} bench/real.py {shlex.quote(str(args.data))} --device cuda {rounds} --sets"
    real += " california_housing adult letter"
    rows = f"--rows {max(round(20_000 * scale), 300)}"
    listed = [
        Step("check", 4, f"{check} {rows} --timed-rows 0"),
        Step("real-bytes", 1, f"{real} --identical"),
        Step("tests", 6, f"{tests} {args.tests}"),
        Step("fit", 5, f"{fit} lightgbm --tables small year cover"),
        Step("real-times", 1, f"{real} --frames pandas --times 1 --peers lightgbm {GPU_PEERS}"),
        Step("memcheck", 2, f"{SANITIZE} memcheck {check} --rows 3000 --timed-rows 0"),
        Step("racecheck", 2, f"{SANITIZE} racecheck {check} --rows 300 --timed-rows 0"),
        Step("kernels", 1, f"{card} kernels --rows {round(10**7 * scale)}"),
        Step("fit-large", 4, f"{fit} --tables tall rank wide --regimes leaves31 leaves255"),
        Step("crossover", 2, f"{card} crossover --repeats 1 --sizes 6 --rows {round(4e6 * scale)}"),
    ]  # fmt: skip
    chosen = [step for step in listed if not args.steps or step.name in args.steps]
    if unknown := set(args.steps) - {step.name for step in listed}:
        sys.exit(f"There is no step {min(unknown)}. They are {' '.join(s.name for s in listed)}.")
    return [step for step in chosen if args.data or not step.name.startswith("real-")]


def run(step: Step, seconds: float, log: Path) -> str:
    """Run a step into its log, and say how it ended."""
    paths = [ROOT, ROOT / "kernels", *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONUNBUFFERED": "1"}
    with log.open("w") as output:
        print(f"$ {step.command}\n", file=output, flush=True)
        process = subprocess.Popen(
            step.command, shell=True, cwd=ROOT, env=os.environ | environment,
            stdout=output, stderr=output, start_new_session=True,
        )  # fmt: skip
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return "ran out of time"
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)  # with its children, which hold the GPU
                process.wait()
    return f"failed with status {status}" if status else "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a folder to write")
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), help="as for real.py")
    parser.add_argument("--seconds", type=float, default=570, help="for all the steps together")
    parser.add_argument("--steps", nargs="+", default=[], help="default: all")
    parser.add_argument("--scale", type=float, default=1.0, help="of the sizes, for a rehearsal")
    parser.add_argument("--tests", default="", help="more arguments for pytest")
    args = parser.parse_args()
    args.results.mkdir(parents=True, exist_ok=True)
    pending, end, outcomes = steps(args), time.monotonic() + args.seconds, []
    with (args.results / "summary.md").open("w") as summary:
        print("| Step | Outcome | Seconds |\n|---|---|---|", file=summary)
        while pending:
            step, start = pending.pop(0), time.monotonic()
            # A step may take twice its share of what is left, since it matters more than the rest.
            weights = 2 * step.share, sum(later.share for later in pending)
            seconds = max(end - start, 0) * weights[0] / sum(weights)
            outcomes.append(run(step, seconds, args.results / f"{step.name}.txt"))
            line = f"| {step.name} | {outcomes[-1]} | {time.monotonic() - start:.0f} |"
            print(line, flush=True)
            print(line, file=summary, flush=True)
    sys.exit(set(outcomes) != {"passed"})


if __name__ == "__main__":
    main()
