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

import klbts_jax as kb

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


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result(timeout=900)


def isolated(function: Callable[..., dict], *arguments: Any, one_core: bool = False) -> dict:
    """The row that `function` returns in a new process, with that process's peak memory."""
    return in_new_process(_with_peak, function, arguments, one_core)


def _with_peak(function: Callable[..., dict], arguments: tuple[Any, ...], one_core: bool) -> dict:
    if one_core:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    row = function(*arguments)
    return row | {"peak_megabytes": peak_megabytes()}


def family(
    states: int, actions: int, discount: float = 0.7, branching: int = 0, seed: int = SEED
) -> str:
    """A dense random instance, or a sparse one with `branching` next states a pair."""
    kind = f"garnet:branching={branching}," if branching else "random:"
    return f"{kind}states={states},actions={actions},discount={discount},seed={seed}"


def countable(*shape: Any) -> str:
    """The easiest of 20 such instances. On most large ones KLB-TS needs more than 2^53 samples."""
    names = [family(*shape, seed=SEED + i) for i in range(20)]
    return min(names, key=lambda name: float(kb.upper_bound(kb.load(name))))


def paper_instances() -> dict[str, Path]:
    """The paper's MDPs, where KLBTS_PAPER_DATA names their folder."""
    folder = os.environ.get("KLBTS_PAPER_DATA")
    return (
        {name: Path(folder, f"{name}.json").resolve() for name in ("small", "medium", "river")}
        if folder
        else {}
    )


KLBTS = "-c", "from klbts_jax.cli import main; main()"


def python(*arguments: str, folder: str, cache: str = "cache") -> dict:
    """Run Python in `folder`, and give its time and peak memory."""
    return in_new_process(_python, arguments, folder, cache)


def _python(arguments: tuple[str, ...], folder: str, cache: str) -> dict:
    settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": os.path.join(folder, cache)}
    command, start = [sys.executable, *arguments], time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=settings, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return {"seconds": time.perf_counter() - start, "peak_megabytes": peak_megabytes(usage)}


def peak_megabytes(usage: resource.struct_rusage | None = None) -> float:
    """By default of this process. One that is spawned, and not forked, inherits its parent's."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
