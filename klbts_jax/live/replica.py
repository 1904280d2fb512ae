"""A worker's copy of the simulator, whose generators start anew from each task's own seed."""

import collections
import gc
import hashlib
import os
import pickle
import random
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import BitGenerator, RandomState, SeedSequence

Calls = Sequence[tuple[Any, ...]]

# The simulators of this process's own jobs, by process and job. Threads share them as they are.
ORIGINALS: dict[tuple[int, str], Callable[..., Any]] = {}
_KINDS = BitGenerator, RandomState, SeedSequence, random.Random
_MOST_RUNS = 4
_replicas: dict[str, "Replica"] = {}
_turn = threading.Lock()


class Probe(NamedTuple):
    """Digests of what one copy answered to the same calls twice, from the same seed."""

    copy: bytes
    answers: list[bytes]


class Replica:
    """It finds generators by asking Python for every object, so no closure or module hides one."""

    def __init__(self, pickled: bytes, probe: tuple[int, Calls] | None) -> None:
        self.call = pickle.loads(pickled)
        shared = random.random.__self__, np.random.get_bit_generator()  # type: ignore[attr-defined]
        # A generator is known by the state that it was found in, which all copies agree on.
        self._found: dict[int, tuple[Any, int]] = {id(x): (x, i) for i, x in enumerate(shared)}
        self._twins: collections.Counter[bytes] = collections.Counter()
        self._searching = True
        self._search()
        self.probe = probe and Probe(os.urandom(16), [_digest(self.run(*probe)) for _ in range(2)])

    def run(self, seed: int, calls: Calls) -> list[Any]:
        """The answers. If a generator was made meanwhile, the same seed is run again with it."""
        for _ in range(_MOST_RUNS):
            for generator, key in self._found.values():
                _reseed(generator, [seed, key])
            answers = [self.call(*arguments) for arguments in calls]
            if not (self._searching and self._search()):
                return answers
        # It makes a generator in every call, so none carries a stream from task to task.
        self._searching = False
        return answers

    def _search(self) -> bool:
        before = len(self._found)
        for found in [x for x in gc.get_objects() if issubclass(type(x), _KINDS)]:
            if id(found) not in self._found and (state := _state(found)) is not None:
                self._twins[digest := _digest(state)] += 1
                self._found[id(found)] = found, int.from_bytes(digest) + self._twins[digest]
        return len(self._found) > before


def serve(
    job: str, pickled: bytes | None, seed: int, calls: Calls, probe: tuple[int, Calls] | None
) -> tuple[list[Any], Probe | None] | None:
    """One task, or None if this process still needs the `pickled` simulator."""
    if original := ORIGINALS.get((os.getpid(), job)):
        return [original(*arguments) for arguments in calls], None
    # Generators belong to the whole process, so its threads take turns.
    with _turn:
        if job not in _replicas:
            if pickled is None:
                return None
            _replicas.clear()
            _replicas[job] = Replica(pickled, probe)
        return _replicas[job].run(seed, calls), _replicas[job].probe


def _state(generator: Any) -> Any:
    """None for what gives no stream: the system's entropy, or a seed that has never spawned."""
    if isinstance(generator, SeedSequence):
        return (generator.entropy, generator.spawn_key) if generator.n_children_spawned else None
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    return generator.state if isinstance(generator, BitGenerator) else ()


def _reseed(generator: Any, entropy: list[int]) -> None:
    """In place, since the simulator holds it."""
    if isinstance(generator, BitGenerator):
        generator.state = type(generator)(entropy).state
    elif isinstance(generator, SeedSequence):
        SeedSequence.__init__(generator, entropy)
    elif isinstance(generator, RandomState):  # beside its bit generator, it keeps a spare normal
        generator.set_state(generator.get_state(legacy=False) | {"has_gauss": 0})
    else:
        generator.seed(str(entropy))


def _digest(value: Any) -> bytes:
    with np.printoptions(threshold=2**62, floatmode="unique"):
        return hashlib.blake2b(repr(value).encode(), digest_size=16).digest()
