"""Each command from a cold start with an empty compilation cache, and then repeated."""

import shlex
import tempfile

from .timing import KLBTS, family, paper_instances, python


def measure() -> list[dict]:
    medium = paper_instances().get("medium", family(5, 10))
    commands = [
        "--help",
        "families",
        "convert riverswim --out river.csv",
        f"run {shlex.quote(str(medium))} --runs 4096",
        "run riverswim --algorithm residual",
        "analyze riverswim",
        "analyze gym:Taxi-v4 --discount 0.9",
        "sweep riverswim --delta 0.1 --delta 0.001 --runs 1000 --out river.nc",
        "plot river.nc --out river.png",
    ]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for number, command in enumerate(commands):
            cold, again = (
                python(*KLBTS, *shlex.split(command), folder=folder, cache=str(number))
                for _ in range(2)
            )
            shown = command.replace(shlex.quote(str(medium)), getattr(medium, "name", str(medium)))
            rows.append({"command": f"klbts {shown}", **cold, "repeated_seconds": again["seconds"]})
    return rows
