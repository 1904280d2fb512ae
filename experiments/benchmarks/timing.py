"""Timing in fresh processes, so that no figure gains from another's compilations or memory."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

# The driver draws a fresh one, so that nothing is timed on inputs that it was tuned to.
SEED = int(os.environ.get("KLBTS_BENCHMARK_SEED", 0))


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def first_and_warm(call: Callable[[], Any], repeats: int = 2) -> dict:
    """The fastest warm call, and what the first one took beyond that."""
    first = seconds(call)
    warm = min(seconds(call) for _ in range(repeats))
    return {"compile_seconds": max(first - warm, 0), "seconds": warm}


def isolated(function: Callable[..., dict], *arguments: Any, one_core: bool = False) -> dict:
    """The row that `function` returns in a new process, with that process's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, arguments, one_core).result(timeout=900)


def _with_peak(function: Callable[..., dict], arguments: tuple[Any, ...], one_core: bool) -> dict:
    if one_core:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    row = function(*arguments)
    return row | {"peak_megabytes": megabytes(resource.getrusage(resource.RUSAGE_SELF))}


def family(states: int, actions: int, discount: float = 0.7, branching: int = 0) -> str:
    """A dense random instance, or a sparse one with `branching` next states a pair."""
    kind = f"garnet:branching={branching}," if branching else "random:"
    return f"{kind}states={states},actions={actions},discount={discount},seed={SEED}"


def paper_instances() -> dict[str, Path]:
    """The paper's MDPs, where KLBTS_PAPER_DATA names their folder."""
    folder = os.environ.get("KLBTS_PAPER_DATA")
    return (
        {name: Path(folder, f"{name}.json").resolve() for name in ("small", "medium", "river")}
        if folder
        else {}
    )


KLBTS = "-c", "from klbts_jax.cli import main; main()"


def python(*arguments: str, folder: str, cache: str = "cache") -> tuple[dict, str]:
    """Run Python in `folder`, and give its time and peak memory, and its output."""
    settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": os.path.join(folder, cache)}
    command, start = [sys.executable, *arguments], time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=settings, stdout=subprocess.PIPE) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return {"seconds": time.perf_counter() - start, "peak_megabytes": megabytes(usage)}, output


def megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
