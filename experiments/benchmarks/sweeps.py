"""How long sweeps take. Each figure comes from a fresh process with an empty compilation cache."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_KLBTS = "-c", "from klbts_jax.cli import main; main()"
# Times each sweep after one that compiles, and gives the peak memory that it leaves behind.
_WARM = """
import json, resource, sys, time
import numpy as np
import klbts_jax as kb

deltas = [10.0**-power for power in range(1, 15)]
small = [kb.load(f"random:states=2,actions=2,discount=0.5,seed={seed}") for seed in range(5)]
others = [kb.load(f"random:seed={seed}") for seed in range(8)]
# A copy of an optimal action that pays 0.00001 less.
mdp, best = others[0], int(kb.solve(others[0]).policy[0])
transitions, rewards = np.array(mdp.transitions), np.array(mdp.rewards)
transitions[0, best - 1], rewards[0, best - 1] = transitions[0, best], rewards[0, best] - 1e-5
tiny = mdp.replace(transitions=transitions, rewards=rewards)
groups = {
    "gap": {
        "8 random 5×10 instances × 14 δ × 100 runs": (others, 100),
        "one instance with a gap of 1e-5": ([tiny], 100),
        "all 9 together": ([tiny, *others], 100),
    },
    "runs": {f"5 random 2×2 × 14 δ × {runs:,} runs": (small, runs) for runs in (2000, 20_000)},
}
cases = groups[sys.argv[1]]
instances, runs = next(iter(cases.values()))
kb.sweep(instances[:1], deltas, runs, lower_bound=False)
for place, (case, (instances, runs)) in enumerate(cases.items()):
    start = time.perf_counter()
    results = kb.sweep(instances, deltas, runs, lower_bound=False, out=f"{place}.nc")
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * int(sys.argv[2]) / 1e6
    row = {"case": case, "seconds": seconds, "peak_megabytes": peak}
    print(json.dumps(row | {"result_megabytes": results.nbytes / 1e6}))
"""
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def _python(*arguments: str) -> tuple[dict, str]:
    """Run Python in an empty folder, and give its time and peak memory, and its output."""
    with tempfile.TemporaryDirectory() as folder:
        settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
        command, start = [sys.executable, *arguments], time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, env=settings, stdout=subprocess.PIPE, text=True
        ) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
        seconds, peak = time.perf_counter() - start, usage.ru_maxrss * _RSS_UNIT / 1e6
    return {"seconds": seconds, "peak_megabytes": peak, "result_megabytes": None}, output


def paper_figures() -> list[dict]:
    """The three figures, on the paper's MDPs if KLBTS_PAPER_DATA names their folder."""
    script = Path(__file__).resolve().parents[1] / "paper_figures.py"
    data = os.environ.get("KLBTS_PAPER_DATA")
    row, _ = _python(str(script), *(["--data", os.path.abspath(data)] if data else []))
    return [
        {"case": f"the three figures on {'the paper’s' if data else 'seeded'} MDPs, cold"} | row
    ]


def hundred_instances() -> list[dict]:
    """One command, from its start to its file."""
    deltas = [f"--delta=1e-{power}" for power in range(1, 15)]
    row, _ = _python(*_KLBTS, "sweep", "random:seed=0..99", *deltas, "--runs=100", "--out=a.nc")
    return [{"case": "klbts sweep, 100 random 5×10 instances × 14 δ × 100 runs, cold"} | row]


def warm(group: str) -> list[dict]:
    """The cost of one tiny "gap" among other instances, or of ten times the "runs"."""
    return list(map(json.loads, _python("-c", _WARM, group, str(_RSS_UNIT))[1].splitlines()))


def measure() -> list[dict]:
    """All of the above."""
    return paper_figures() + hundred_instances() + warm("gap") + warm("runs")


if __name__ == "__main__":
    for result in measure():
        print(result)
