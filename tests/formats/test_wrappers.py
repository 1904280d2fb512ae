import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv

import klbts_jax as kb

from ..instances import assert_same, optimal_values


def lake(**options):
    return gymnasium.make("FrozenLake-v1", desc=["HSFG"], is_slippery=False, **options)


def start_value(environment):
    return optimal_values(kb.from_gymnasium(environment, 0.9))[1]


class Scaled(gymnasium.RewardWrapper):
    scale = 10

    def reward(self, reward):
        return self.scale * reward


class Shaped(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + self.unwrapped.s


class Counting(gymnasium.RewardWrapper):
    steps = 0

    def reward(self, reward):
        self.steps += 1
        return reward - (self.steps > 10**6)


class Costly(gymnasium.Wrapper):
    def step(self, action):
        state, reward, *rest = self.env.step(action)
        return state, reward - action, *rest


class Seeded(gymnasium.Wrapper):
    def reset(self, **options):
        return self.env.reset(seed=0)


class CostlyLake(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 1, *rest


def test_arithmetic_on_rewards_is_applied_in_order():
    shifted = wrappers.TransformReward(lake(), lambda r: r - 2)
    assert start_value(shifted) == pytest.approx(-2)
    assert start_value(Scaled(shifted)) == pytest.approx(-20)
    assert start_value(wrappers.TransformReward(Scaled(lake()), lambda r: r - 2)) == pytest.approx(
        5.2
    )
    assert start_value(wrappers.ClipReward(lake(), max_reward=0.5)) == pytest.approx(0.45)
    assert start_value(wrappers.TransformReward(lake(), np.sign)) == pytest.approx(0.9)


@pytest.mark.parametrize(
    "wrap",
    [
        *(Shaped, Counting, Costly, wrappers.NormalizeReward, wrappers.FlattenObservation),
        lambda env: wrappers.TransformReward(env, lambda r: r + env.unwrapped.s),
        lambda env: wrappers.TransformReward(env, lambda r: r + (np.random.rand() < 1e-9)),
        lambda env: wrappers.TransformAction(env, lambda a: 3 - a, env.action_space),
        lambda env: wrappers.TransformObservation(env, lambda s: s // 2, env.observation_space),
        lambda env: wrappers.StickyAction(env, 0.25),
        lambda env: CostlyLake(),
    ],
)
def test_other_changes_are_refused_at_any_depth(wrap):
    with pytest.raises(kb.InputError, match="which the table P does not show"):
        kb.from_gymnasium(wrappers.TimeLimit(wrap(lake()), 10), 0.9)


def test_harmless_wrappers_pass():
    environment = wrappers.RecordEpisodeStatistics(lake(render_mode="ansi_list"))
    environment = Seeded(gymnasium.Wrapper(wrappers.Autoreset(environment)))
    assert_same(kb.from_gymnasium(environment, 0.9), kb.from_gymnasium(lake().unwrapped.P, 0.9))


def test_a_wrappers_own_table_is_used():
    environment = Costly(lake())
    environment.P = environment.unwrapped.P
    with pytest.raises(kb.InputError, match="Costly can change rewards"):
        start_value(environment)
    environment.P = {
        state: {a: [(p, s, r - a, end) for p, s, r, end in row] for a, row in rows.items()}
        for state, rows in environment.P.items()
    }
    assert start_value(environment) == pytest.approx(0)
    assert start_value(wrappers.TransformReward(environment, lambda r: r - 1)) == pytest.approx(-1)
