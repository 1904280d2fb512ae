"""What makes two sweeps the same: their contents and settings, whatever their labels."""

import dataclasses
import hashlib
import json
import re
from typing import Any

import jax
import numpy as np

from ..algorithms.protocol import Algorithm
from ..mdp.model import MDP
from ..mdp.statistics import no_samples
from ..simulation.inputs import prepare


def digest(text: str, *arrays: Any) -> str:
    """The SHA-256 of `text` and of the arrays' shapes and numbers."""
    total = hashlib.sha256(json.dumps([text, *map(np.shape, arrays)]).encode())
    for array in arrays:
        # Adding 0 turns −0.0 into 0.0.
        total.update(np.ascontiguousarray(np.asarray(array) + 0.0, "<f8").data)
    return total.hexdigest()


def instance_digest(mdp: MDP) -> str:
    """A digest of everything in `mdp` but its labels."""
    numbers = [value for value in mdp.arguments().values() if hasattr(value, "shape")]
    return digest(mdp.reward_model, *numbers)


def algorithm_settings(algorithm: Algorithm, mdp: MDP) -> Any:
    """Its classes and fields as JSON values. A class of the user's adds a digest of its code."""
    modules = set()

    def plain(value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            modules.add(type(value).__module__.partition(".")[0])
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return {"class": type(value).__name__} | fields
        return value.tolist() if hasattr(value, "tolist") else _without_addresses(value)

    floats = jax.tree.map(lambda leaf: np.asarray(leaf, float), algorithm)
    settings = json.loads(json.dumps(floats, default=plain))
    return settings if modules == {"klbts_jax"} else settings | {"code": _traced(algorithm, mdp)}


def _traced(algorithm: Algorithm, mdp: MDP) -> str:
    """A digest of the operations of one round, which follows edits to helpers and globals too."""

    def one_round(*inputs: Any) -> Any:
        problem, algorithm = jax.tree.map(lambda x: x[..., None], inputs)
        state, request = algorithm.init(problem)
        statistics = no_samples(request.shape, algorithm.joint_rewards)
        return request, algorithm.step(problem, state, statistics)

    with jax.enable_x64():
        job = prepare(mdp, 0.1, algorithm, 1, 1)
        program = jax.make_jaxpr(one_round)(job.problem, job.algorithm)
        return digest(_without_addresses(program), *program.consts)


def _without_addresses(value: Any) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))
