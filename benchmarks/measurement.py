"""Time function calls and subprocesses, and print the results as a Markdown table."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).parents[1]
TABLE_HEADER = (
    "| Work | Peer | Peer's time | cfbench's | Ratio | Target | Peak memory (peer / cfbench) "
    "| Test RMSE or NDCG (peer / cfbench) |\n|---|---|--:|--:|--:|--:|--:|--:|"
)


@dataclass(frozen=True)
class Measurement:
    """The result of one benchmark job. `score` is the test RMSE, or NDCG for a ranker."""

    seconds: float
    peak_megabytes: float | None = None
    score: float | None = None
    output: str = ""

    def with_score(self, score):
        return replace(self, score=score)


def time_call(function, repeats=1):
    """Call `function` `repeats` times. Return (median time, last return value)."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return Measurement(sorted(durations)[len(durations) // 2]), result


def run_python(*arguments, repeats=1, **environment):
    """Run `python ARGUMENTS`, and return the run with the median time."""
    runs = [_run_once([sys.executable, *map(str, arguments)], environment) for _ in range(repeats)]
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def _run_once(command, environment):
    with tempfile.TemporaryFile("w+") as output:
        start_time = time.perf_counter()
        child = subprocess.Popen(
            command, stdout=output, stderr=output, cwd=ROOT, env=os.environ | environment
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - start_time, status
        output.seek(0)
        if status:
            raise RuntimeError(f"{command} failed:\n{output.read()}")
        # A child's ru_maxrss starts at its parent's RSS, so the runner imports no large library.
        peak_megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        return Measurement(seconds, peak_megabytes, output=output.read())


def run_cfbench(*arguments, **options):
    return run_python("-m", "cfbench", *arguments, **options)


def run_job(function_name, *arguments, module="rating_jobs"):
    """Call `function_name` of `module` in a subprocess, which also gives its peak memory."""
    run = run_python(
        "-m", f"benchmarks.{module}", function_name, json.dumps(arguments, default=str)
    )
    return replace(run, **json.loads(run.output.splitlines()[-1]))


def print_row(description, measurement, peer_name="", peer=None, target=""):
    measurements = [peer, measurement] if peer else [measurement]
    cells = [
        description,
        peer_name,
        f"{peer.seconds:.3g} s" if peer else "",
        f"{measurement.seconds:.3g} s",
        f"{peer.seconds / measurement.seconds:.3g}×" if peer else "",
        target,
        " / ".join(
            f"{result.peak_megabytes:,.0f} MB" for result in measurements if result.peak_megabytes
        ),
        " / ".join(f"{result.score:.4f}" for result in measurements if result.score),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
