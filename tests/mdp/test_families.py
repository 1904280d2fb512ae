import json

import jax
import numpy as np
import pytest
from scipy import stats

import klbts_jax as kb
from klbts_jax.cli import main

from ..instances import assert_same, optimal_values


@pytest.mark.parametrize(
    ("name", "shape", "discount"),
    [
        ("random", (5, 10), 0.7),
        ("garnet", (10, 4), 0.9),
        ("riverswim", (6, 2), 0.95),
        ("forked-riverswim", (9, 3), 0.9),
        ("forest", (3, 2), 0.9),
        ("bandit", (1, 3), 0),
    ],
)
def test_defaults(name, shape, discount):
    mdp = kb.load(name)
    assert (mdp.rewards.shape, mdp.discount) == (shape, discount)


def test_riverswim():
    mdp = kb.load("riverswim:states=4")
    assert mdp.transitions[:, 0].argmax(-1).tolist() == [0, 0, 1, 2]
    right = [[0.7, 0.3, 0, 0], [0.1, 0.6, 0.3, 0], [0, 0.1, 0.6, 0.3], [0, 0, 0.7, 0.3]]
    assert mdp.transitions[:, 1].tolist() == right
    assert mdp.rewards.tolist() == [[0.05, 0], [0, 0], [0, 0], [0, 1]]


def test_forked_riverswim_is_two_rivers():
    mdp, river = kb.load("forked-riverswim:length=4"), kb.load("riverswim:states=4")
    assert (mdp.transitions[:4, :2, :4] == river.transitions).all()
    assert (mdp.transitions[4:, :2][..., [0, 4, 5, 6]] == river.transitions[1:]).all()
    assert mdp.transitions[:, 2].argmax(-1).tolist() == [0, 4, 5, 3, 1, 2, 6]
    assert mdp.rewards[[0, 3, 6], [0, 1, 1]].tolist() == [0.05, 1, 0.95]
    assert np.count_nonzero(mdp.rewards) == 3


def test_forest():
    np.testing.assert_allclose(optimal_values(kb.load("forest")), [26.244, 29.484, 33.484])


def test_random_follows_the_recipe():
    mdp = kb.load("random:states=2,actions=2000")
    assert stats.kstest(mdp.rewards.ravel(), "uniform").pvalue > 0.01
    # The smaller of two uniform numbers over the larger is uniform.
    ratios = mdp.transitions.min(-1) / mdp.transitions.max(-1)
    assert stats.kstest(ratios.ravel(), "uniform").pvalue > 0.01


def test_garnet_spreads_uniform_weights_over_uniform_states():
    rows = kb.load("garnet:states=5,actions=400,branching=2").transitions.reshape(-1, 5)
    assert ((rows > 0).sum(-1) == 2).all()
    _, counts = np.unique(rows > 0, axis=0, return_counts=True)
    assert len(counts) == 10
    assert stats.chisquare(counts).pvalue > 0.01
    assert stats.kstest(rows[rows > 0][::2], "uniform").pvalue > 0.01


def test_a_seed_names_one_mdp_at_either_precision():
    single, large = kb.load("garnet:seed=7"), kb.load(f"garnet:seed={2**32 + 7}")
    with jax.enable_x64():
        assert_same(single, kb.load("garnet:seed=7"))
        assert_same(large, kb.families.garnet(jax.random.key(2**32 + 7)))
    assert (single.rewards != large.rewards).all()


@pytest.mark.parametrize("name", ["random", "garnet"])
def test_batches_hold_the_same_mdps(name):
    batch = jax.jit(jax.vmap(lambda seed: getattr(kb.families, name)(jax.random.key(seed))))
    expected = kb.stack(kb.load(f"{name}:seed={seed}") for seed in range(3))
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), batch(np.arange(3)), expected
    )


@pytest.mark.parametrize("means", ["0.5/0.25", "0.5,0.25", "[0.5, 0.25]"])
def test_lists_and_options(means):
    mdp = kb.load(f"Bandit: means={means}, discount=0.5", reward_range=(0, 2), reward_model="exact")
    expected = kb.MDP([[[1], [1]]], [[0.5, 0.25]], 0.5, reward_range=(0, 2), reward_model="exact")
    assert_same(mdp, expected)
    assert kb.load("bandit:discount=0.5", discount=0).discount == 0


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("riverswin", "not a family .*riverswim"),
        ("random:state=5", "no parameter 'state'; it has states, actions"),
        ("random:5", "name=value"),
        ("random:states=", "name=value"),
        ("random:states=2,states=3", "twice"),
        ("random:states=2.5", "states must be a whole number"),
        ("random:states=many", "states must be one number"),
        ("random:seed=-1", "seed must be a whole number"),
        ("random:seed=1e30", "seed must be below"),
        ("random:discount=1", "discount"),
        ("garnet:states=2,branching=3", "branching must be at most"),
        ("forest:fire=2", "fire must be a probability"),
        ("bandit:means=a/b", "means must hold only numbers"),
        ("random:actions=1e12", "limit is 50,000,000"),
        ("garnet:states=20000000", "limit is 50,000,000"),
        ("riverswim:states=20000000", "limit is 50,000,000"),
        ("forked-riverswim:length=1e9", "limit is 50,000,000"),
        ("forest:states=20000000", "limit is 50,000,000"),
    ],
)
def test_bad_specs(spec, message):
    with pytest.raises(kb.InputError, match=message):
        kb.load(spec)


def test_the_listing_can_be_typed_back(capsys):
    main(["families", "--json"])
    names = list(json.loads(capsys.readouterr().out))
    main(["families"])
    rows = [line.replace(", ", ",").split() for line in capsys.readouterr().out.splitlines()]
    listed = {row[0]: row[1] for row in rows if row and row[0] in names}
    assert len(listed) == 7
    for name in names[:-1]:
        assert_same(kb.load(f"{name}:{listed[name]}"), kb.load(name))
