"""How long instances take to read. Each figure comes from a fresh process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

_LOAD = """
import json, pathlib, sys, time
from klbts_jax import load

def peak():
    # Linux only. `resource.getrusage` would start from the parent's peak.
    status = pathlib.Path("/proc/self/status")
    kilobytes = status.read_text().split("VmHWM:")[1].split()[0] if status.exists() else "nan"
    return float(kilobytes) * 1024 / 1e6

before, start = peak(), time.perf_counter()
load(sys.argv[1], discount=0.9)
print(json.dumps({"seconds": time.perf_counter() - start, "added_megabytes": peak() - before}))
"""


def write_table(path: Path, actions: int, delimiter: str = ",", states: int = 100) -> None:
    """A dense MDP with named states and 17-digit numbers, one outcome a row."""
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("state,action,next_state,probability,reward\n".replace(",", delimiter))
        for state in range(states):
            probabilities = rng.dirichlet(np.ones(states), actions).ravel().tolist()
            rewards = rng.normal(size=actions * states).tolist()
            rows = zip(np.ndindex(actions, states), probabilities, rewards, strict=True)
            text = "".join(f"s{state},a{a},s{target},{p},{r}\n" for (a, target), p, r in rows)
            file.write(text if delimiter == "," else text.replace(",", ";").replace(".", ","))


def time_load(instance: str | Path) -> dict:
    """The seconds that `load` takes, after imports, and what it adds to the peak memory."""
    output = subprocess.check_output([sys.executable, "-c", _LOAD, str(instance)])
    return json.loads(output)


def time_cold_command(*arguments: str) -> dict:
    """The seconds that a `klbts` command takes in all, with an empty compilation cache."""
    command = [sys.executable, "-c", "from klbts_jax.cli import main; main()", *arguments]
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        subprocess.check_output(command, env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache})
        return {"seconds": time.perf_counter() - start, "added_megabytes": None}


def measure(rows: tuple[int, ...] = (10**5, 10**6, 10**7)) -> list[dict]:
    """CSV tables of each size, a family, and Taxi from a cold start."""
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for count in rows:
            write_table(path, actions=count // 10**4)
            results.append({"case": f"CSV, {count:,} rows"} | time_load(path))
        write_table(path, actions=100, delimiter=";")
        results.append({"case": "CSV, 1,000,000 rows, decimal commas"} | time_load(path))
    results += [{"case": spec} | time_load(spec) for spec in ("random", "gym:Taxi-v4")]
    command = "analyze gym:Taxi-v4 --discount 0.9"
    results.append({"case": f"klbts {command}, cold"} | time_cold_command(*command.split()))
    return results


if __name__ == "__main__":
    for result in measure():
        print(result)
