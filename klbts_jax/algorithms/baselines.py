"""Rules to compare against. `Compose` pairs them with any other."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..bounds.explicit.hardness import as_allocation, optimal_allocation
from ..errors import InputError
from ..mdp.checks import as_array
from ..mdp.estimate import Estimate
from ..mdp.model import MDP
from ..mdp.problem import Problem
from .component import Objective, static
from .rules import SamplingRule, StoppingRule, Verdict
from .tracking import Pace


class UniformSampling(SamplingRule):
    """The same number of samples from every pair."""

    def weights(self, estimate: Estimate) -> Array:
        return jnp.ones_like(estimate.visits)


class FixedSampling(SamplingRule):
    """The proportions `allocation` [S,A]. Forced exploration still reaches pairs of weight 0."""

    allocation: Any

    def __post_init__(self) -> None:
        vars(self)["allocation"] = as_array("allocation", self.allocation)

    def for_instance(self, mdp: MDP) -> "FixedSampling":
        return FixedSampling(as_allocation(mdp, self.allocation))

    def weights(self, estimate: Estimate) -> Array:
        return self.allocation


class OracleSampling(SamplingRule):
    """The true MDP's own allocation: ω̄ for `bound="upper"`, and ω* of T* for "lower"."""

    bound: str = static("upper")

    def __post_init__(self) -> None:
        if self.bound not in ("upper", "lower"):
            raise InputError(f"bound must be 'upper' or 'lower', not {self.bound!r}")

    @property
    def needs_discount(self) -> bool:
        return True

    def for_instance(self, mdp: MDP) -> Any:
        if self.bound == "upper":
            return FixedSampling(optimal_allocation(mdp))
        # SciPy's optimisers take long to import, and only this oracle needs them.
        from ..bounds.characteristic.bracket import characteristic_time

        return FixedSampling(np.nan_to_num(characteristic_time(mdp).allocation))

    def weights(self, estimate: Estimate) -> Array:
        raise InputError("an oracle needs the true MDP, so it runs only in simulation")


class NeverStopping(StoppingRule):
    """Sample until the budget is spent, and certify nothing. `goal` says where a loss is taken."""

    goal: Objective = static(Objective())

    @property
    def objective(self) -> Objective:
        return self.goal

    def pace(self, problem: Problem) -> Pace:
        # Errors happen while the estimates are still poor, so the sampler must adapt often.
        return Pace(most=1.1)

    def verdict(self, estimate: Estimate) -> Verdict:
        return Verdict(jnp.array(jnp.inf))
