"""How long BESPOKE takes on the grids of the paper's figures."""

import os
import time
from pathlib import Path

import klbts_jax as kb

# Without the paper's files, seeded instances of the same recipe stand in.
_GRIDS = {
    "small": ("random:states=2,actions=2,seed=0", 0.5, [10.0**-k for k in range(1, 15)]),
    "medium": ("random:states=5,actions=10,seed=0", 0.7, [0.1, 0.05, 0.01, 0.005, 0.001]),
}


def measure(runs: int = 1000) -> list[dict]:
    """Each grid twice: the first call also compiles."""
    folder, rows = os.environ.get("KLBTS_PAPER_DATA"), []
    for name, (family, discount, deltas) in _GRIDS.items():
        mdp = kb.load(Path(folder, f"{name}.json") if folder else family, discount=discount)
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            results = kb.simulate(mdp, deltas, runs, algorithm=kb.Bespoke(), progress=False)
            seconds.append(time.perf_counter() - start)
        rows.append(
            {
                "instance": name if folder else family,
                "runs": results.stopped.size,
                "stopped": int(results.stopped.sum()),
                "first_seconds": seconds[0],
                "seconds": seconds[1],
            }
        )
    return rows


if __name__ == "__main__":
    for result in measure():
        print(result)
