"""A sweep's checked settings."""

import contextlib
import functools
import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ..algorithms.component import EVERY_STATE, Objective
from ..algorithms.protocol import Algorithm
from ..bounds.explicit.hardness import minimax_rate, upper_bound
from ..errors import InputError, as_count, as_delta
from ..mdp.model import MDP
from ..mdp.problem import is_discounted
from ..simulation.batch import Batch, as_runs_and_seed, check_result_size
from ..simulation.prospects import refuse_hopeless
from ..simulation.results import SCHEMA, VARIABLES
from ..simulation.round import check_fit
from .fingerprint import algorithm_settings, digest, instance_digest
from .labels import labelled_algorithms, labelled_instances, listed

MAX_BUDGET = 2**53 - 2
# With a fixed budget nothing is certified, but a sampling rule may still read δ.
_BUDGET_DELTA = 0.1


class Signature(NamedTuple):
    """What a stored file says of the sweep that it holds."""

    version: int
    identity: str
    settings: str | None  # as JSON. Progress of version 1 has none


class Plan:
    """Runs on the grid [instance, algorithm, δ or budget, run], in that order."""

    def __init__(
        self,
        instances: Any,
        delta: Any,
        runs: Any,
        seed: Any,
        algorithms: Any,
        epsilon: Any,
        budgets: Any,
        max_samples: Any,
        max_rounds: Any,
        objective: Objective = EVERY_STATE,
    ) -> None:
        self.runs, self.seed = as_runs_and_seed(runs, seed)
        self.max_rounds = as_count("max_rounds", max_rounds)
        self.max_samples = None if max_samples is None else as_count("max_samples", max_samples, 0)
        self.deltas = [] if delta is None else list(dict.fromkeys(map(as_delta, listed(delta))))
        self.budgets = None
        if budgets is not None:
            self.budgets = list(dict.fromkeys(as_count("a budget", b) for b in listed(budgets)))
            if not self.budgets or max(self.budgets) > MAX_BUDGET:
                raise InputError("give at least one budget, and none of 2^53 samples or more")
            if len(self.deltas) > 1 or max_samples is not None:
                raise InputError("fixed budgets go with at most one delta, and no max_samples")
            self.deltas = self.deltas or [_BUDGET_DELTA]
        if not self.deltas:
            raise InputError("give at least one delta, or budgets for a fixed-budget sweep")
        self.axis = "budget" if self.budgets else "delta"
        self.points: list[Any] = [*(self.budgets or self.deltas)]

        self.algorithms = labelled_algorithms(algorithms, epsilon, budgets is not None, objective)
        self.instances = labelled_instances(instances)
        self.mdps = list(self.instances.values())
        self.shape = len(self.mdps), len(self.algorithms), len(self.points), self.runs
        self.record = _record(self.mdps)
        check_result_size(math.prod(self.shape) * self.record.itemsize)
        settings = {
            "algorithms": [algorithm_settings(a) for a in self.algorithms.values()],
            "deltas": self.deltas,
            "budgets": self.budgets,
            "runs": self.runs,
            "seed": self.seed,
            "max_samples": self.max_samples,
            "max_rounds": self.max_rounds,
        }
        self.settings = json.dumps(settings)
        self._digests = [instance_digest(mdp) for mdp in self.mdps]
        self.identity = digest(" ".join([self.settings, *self._digests]))

    def has_instances_of(self, stored: Signature) -> bool:
        """Whether that sweep had these instances, and these settings if it states none."""
        digests = self._digests
        if stored.version == 1:
            digests = [instance_digest(mdp, 1) for mdp in self.mdps]
        return stored.identity == digest(" ".join([stored.settings or self.settings, *digests]))

    def facts(self, instance: int) -> dict[str, Any]:
        """An instance's explicit bounds, and the loss that each algorithm may have on it."""
        mdp = self.mdps[instance]
        with jax.enable_x64():
            return {
                "upper_bound": float(upper_bound(mdp)) if is_discounted(mdp) else np.nan,
                "minimax_rate": float(minimax_rate(mdp)) if is_discounted(mdp) else np.nan,
                "epsilon": [float(algorithm.tolerance) for algorithm in self.fitted[instance]],
            }

    def refuse_hopeless(self) -> None:
        """Refuse the sweep if any of its cells cannot end."""
        limits = self.budgets or self.max_samples, self.max_rounds
        for (instance, mdp), fitted in zip(self.instances.items(), self.fitted, strict=True):
            for label, algorithm in zip(self.algorithms, fitted, strict=True):
                with _naming(label, instance):
                    refuse_hopeless(mdp, self.deltas, algorithm, *limits)

    @functools.cached_property
    def fitted(self) -> list[list[Algorithm]]:
        """Each algorithm, checked against each instance. An oracle may take long over this."""
        return [[self._fit(a, label) for a in self.algorithms] for label in self.instances]

    def batch(self, instance: int, algorithm: int) -> Batch:
        """The runs of one algorithm on one instance. It holds tables as large as the instance's."""
        return Batch(
            self.mdps[instance],
            self.deltas * len(self.budgets or [None]),
            self.runs,
            self.seed,
            _Fitted(self.fitted[instance][algorithm]),
            max_samples=max(self.budgets) if self.budgets else self.max_samples,
            budgets=self.budgets,
            max_rounds=self.max_rounds,
        )

    def _fit(self, algorithm: str, instance: str) -> Algorithm:
        with _naming(algorithm, instance), jax.enable_x64():
            check_fit(self.instances[instance], self.algorithms[algorithm])
            return self.algorithms[algorithm].for_instance(self.instances[instance])


@contextlib.contextmanager
def _naming(algorithm: str, instance: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{algorithm} on {instance}: {error}") from None


class _Fitted(Algorithm):
    """Hands over an algorithm as it is. Fitting it again could move its weights by a rounding."""

    algorithm: Algorithm

    def for_instance(self, mdp: MDP) -> Any:
        return self.algorithm

    init = step = None  # type: ignore[assignment]


def _record(mdps: list[MDP]) -> np.dtype:
    """What is kept of a run. Policies are padded with −1 to the most steps and states."""
    states, actions = np.max([mdp.rewards.shape for mdp in mdps], 0)
    kinds = {name: np.dtype(SCHEMA[name][1]) for name in VARIABLES}
    kinds["policy"] = np.min_scalar_type(-actions).newbyteorder("<")
    steps = max(mdp.horizon or 0 for mdp in mdps)
    shapes = {"policy": (steps, states) if steps else (states,)}
    return np.dtype([(name, kinds[name], shapes.get(name, ())) for name in VARIABLES])
