"""`load`, after imports."""

import tempfile
from pathlib import Path

import numpy as np

from klbts_jax import load

from .timing import SEED, isolated, peak_megabytes, seconds


def write_table(path: Path, actions: int, delimiter: str = ",", states: int = 100) -> None:
    """A dense MDP with named states and 17-digit numbers, one outcome a row."""
    rng = np.random.default_rng(SEED)
    with path.open("w") as file:
        file.write("state,action,next_state,probability,reward\n".replace(",", delimiter))
        for state in range(states):
            probabilities = rng.dirichlet(np.ones(states), actions).ravel().tolist()
            rewards = rng.normal(size=actions * states).tolist()
            rows = zip(np.ndindex(actions, states), probabilities, rewards, strict=True)
            text = "".join(f"s{state},a{a},s{target},{p},{r}\n" for (a, target), p, r in rows)
            file.write(text if delimiter == "," else text.replace(",", ";").replace(".", ","))


def time_load(case: str, instance: str | Path) -> dict:
    before = peak_megabytes()
    taken = seconds(lambda: load(instance, discount=0.9))
    return {"case": case, "seconds": taken, "added_megabytes": peak_megabytes() - before}


def measure() -> list[dict]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for count, delimiter in (10**5, ","), (10**6, ","), (10**7, ","), (10**6, ";"):
            write_table(path, count // 10**4, delimiter)
            case = f"CSV, {count:,} rows" + ", decimal commas" * (delimiter == ";")
            rows.append(isolated(time_load, case, path))
    return [*rows, isolated(time_load, "gym:Taxi-v4", "gym:Taxi-v4")]
