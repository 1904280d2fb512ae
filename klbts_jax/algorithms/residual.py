"""ResidualTS's stopping and sampling rules."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ..certificates.residual.advantages import certificate
from ..certificates.residual.loss import losses
from ..errors import InputError, as_number
from ..mdp.estimate import Estimate
from ..mdp.problem import Problem, reward_width
from ..mdp.rows import pick
from ..numerics.lockstep import repeat
from ..numerics.precision import is_traced
from .composing import RuleBased
from .rules import SamplingRule, StoppingRule, Verdict
from .tracking import Pace

# These steer the sampling alone, and cannot affect the guarantee.
_PACE = Pace(most=2.0, least=1.05, trust=0.5, boost=0.1)
_GAP_FLOOR = 0.4
_POLICY_SHARE = 0.1
_ITERATIONS = 4


def as_epsilon(epsilon: Any) -> Any:
    """A checked accuracy."""
    if is_traced(epsilon):
        return epsilon
    if not 0 <= as_number("epsilon", epsilon) < float("inf"):
        raise InputError(f"epsilon must be finite and at least 0, not {epsilon}")
    return float(epsilon)


class ResidualStopping(StoppingRule):
    """Stop when the certified loss of the empirical policy is at most `epsilon`."""

    epsilon: Any = 0.0

    def __post_init__(self) -> None:
        vars(self)["epsilon"] = as_epsilon(self.epsilon)

    @property
    def joint_rewards(self) -> bool:
        return True

    def first_visits(self, problem: Problem) -> Array:
        return jnp.ceil(problem.log_confidence + jnp.log(1.0 + problem.sampled.sum()))

    def pace(self, problem: Problem) -> Pace:
        return _PACE

    def verdict(self, estimate: Estimate) -> Verdict:
        model, best, proof = estimate.model, estimate.best, estimate.derive(certificate)
        epsilon = self.epsilon / reward_width(estimate.problem.reward_range)
        rivals, others = best.rivals(model), jnp.where(best.chosen, 0, -jnp.inf)
        advantages = jnp.where(rivals, proof.widths - best.gaps, others)
        advantages = jnp.where(jnp.isnan(advantages), jnp.inf, advantages)
        loss, gains = losses(estimate, advantages, (epsilon > 0) | estimate.problem.anytime)
        # The advantage that would just meet ε, if the loss stays in proportion to it.
        slack = epsilon * jnp.where(loss > 0, advantages.max() / loss, 1 / model.effective_horizon)
        targets = jnp.maximum(best.gaps, 0) + slack

        def worst(widths: Array) -> Array:
            return jnp.where(rivals, widths / targets, 0).max()

        def forecast(factor: Array) -> Array:
            shrink = lax.rsqrt(jnp.where(model.sampled, factor, 1))
            shared = proof.shared * pick(shrink, best.policy)[:, None, None]
            return worst(proof.own * shrink + shared.sum(0))

        statistic = worst(proof.widths)
        statistic = jnp.where(loss <= epsilon, jnp.fmin(statistic, 1), jnp.fmax(statistic, 1.0001))
        return Verdict(statistic, forecast, loss, ~(gains <= 0), slack)


class ResidualSampling(SamplingRule):
    """The fewest samples that would bring each of the certificate's widths down to its gap."""

    @property
    def joint_rewards(self) -> bool:
        return True

    def weights(self, estimate: Estimate) -> Array:
        model, best, proof = estimate.model, estimate.best, estimate.derive(certificate)
        rivals, roots = best.rivals(model), jnp.sqrt(estimate.visits)
        # A gap far inside its width is mostly noise, and must not draw the whole round.
        targets = jnp.maximum(best.gaps + estimate.slack, _GAP_FLOOR * proof.widths)
        own = jnp.where(rivals, proof.own * roots / targets, 1)
        shared = proof.shared * pick(roots, best.policy)[:, None, None]
        shared = jnp.where(rivals[None], shared / targets[None], 0)

        # Minimise Σ n subject to own / √n + Σ_j shared_j / √n_j ≤ 1 at each rival. For
        # multipliers λ the best n is (Σ λ · coefficient)^(2/3), and λ = √n³ / own at a rival.
        def policy_roots(rival_roots: Array) -> Array:
            pressure = (shared * (rival_roots**3 / own)[None]).sum((1, 2))
            return jnp.exp(jnp.log(pressure + 1e-30) / 3)

        def improve(_: Array, rival_roots: Array) -> Array:
            taken = (shared * (1 / policy_roots(rival_roots))[:, None, None]).sum(0)
            return own + rival_roots * taken

        start = own + jnp.sqrt(own * shared.sum(0))
        rival_roots = repeat(_ITERATIONS, improve, start)
        optimal = best.chosen & model.sampled
        counts = jnp.where(rivals, rival_roots, optimal * policy_roots(rival_roots)[:, None]) ** 2
        # The policy's pairs also steady every radius, through the drift and the rows' errors.
        share = _POLICY_SHARE * counts.sum() / jnp.maximum(optimal.sum(), 1)
        return counts + optimal * share


class ResidualTS(RuleBased):
    """The δ guarantee of KLB-TS from far fewer samples, and a certificate at any time.

    Args:
        epsilon: with 0, return the optimal policy with probability 1 − δ. Above 0, return a
            policy within ε of optimal in every state, in the user's reward units, ties or not.
    """

    epsilon: Any = 0.0

    def __post_init__(self) -> None:
        vars(self)["epsilon"] = as_epsilon(self.epsilon)

    def parts(self) -> tuple[SamplingRule, StoppingRule, str]:
        return ResidualSampling(), ResidualStopping(self.epsilon), "rounds"
