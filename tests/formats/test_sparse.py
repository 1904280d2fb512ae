"""Models whose dense array would pass the limit on size are read and written as lists."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

import klbts_jax as kb

STATES = 6_000
HERE = np.arange(STATES)
NEXT = (HERE + 1) % STATES
PAID = HERE / STATES
# Action 0 stays for nothing. Action 1 advances with probability 0.25, and is then paid.
STAY = sparse.eye_array(STATES, format="csr")
ADVANCE = sparse.csr_array((np.ones(STATES), (HERE, NEXT)))
P = [STAY, 0.75 * STAY + 0.25 * ADVANCE]
R = [0 * STAY, sparse.diags_array(PAID) @ ADVANCE]
MEANS = np.stack([0 * PAID, 0.25 * PAID], 1)


def from_table(folder):
    columns = "state", "action", "next_state", "probability", "reward"
    kinds = (HERE, 0, HERE, 1, 0), (HERE, 1, HERE, 0.75, 0), (HERE, 1, NEXT, 0.25, PAID)
    parts = [pd.DataFrame(dict(zip(columns, kind, strict=True))) for kind in kinds]
    return kb.load(pd.concat(parts), discount=0.9)


def from_gymnasium(folder):
    rows = zip(HERE.tolist(), NEXT.tolist(), PAID.tolist(), strict=True)
    table = [[[(1, s, 0, 0)], [(0.75, s, 0, 0), (0.25, t, r, 0)]] for s, t, r in rows]
    return kb.from_gymnasium(table, 0.9)


def from_matlab(folder):
    io.savemat(folder / "mdp.mat", {"P": np.array(P, object), "R": MEANS})
    return kb.load(folder / "mdp.mat", discount=0.9)


def from_pairs(folder):
    pairs = np.tile(HERE, 2), np.repeat([0, 1], STATES)
    return kb.from_quantecon(MEANS[pairs], sparse.vstack(P), 0.9, *pairs)


def assert_is_the_ring(mdp):
    weights, targets = mdp.rows[:2]
    for action, expected in enumerate(P):
        index = HERE.repeat(targets.shape[-1]), targets[:, action].ravel()
        assert not (sparse.csr_array((weights[:, action].ravel(), index)) != expected).nnz
    np.testing.assert_array_equal(mdp.rewards, MEANS)


@pytest.mark.parametrize(
    "read",
    [
        *(from_table, from_gymnasium, from_matlab, from_pairs),
        lambda _: kb.from_toolbox(P, R, 0.9),
        lambda _: kb.from_toolbox(P, MEANS, 0.9),
    ],
)
def test_reading_takes_memory_by_the_outcome(tmp_path, read):
    tracemalloc.start()
    mdp = read(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_is_the_ring(mdp)
    assert peak < 30e6


@pytest.mark.parametrize("suffix", [".json", ".npz", ".csv"])
@pytest.mark.parametrize("rewards", [R, MEANS], ids=["outcomes", "means"])
def test_round_trips(tmp_path, monkeypatch, suffix, rewards):
    monkeypatch.setattr("klbts_jax.formats.archives._JSON_BLOCK", 5_000)
    mdp = kb.from_toolbox(P, rewards, 0.9)
    kb.save(mdp, tmp_path / f"mdp{suffix}")
    loaded = kb.load(tmp_path / f"mdp{suffix}")
    assert_is_the_ring(loaded)
    assert loaded.reward_model == mdp.reward_model


def test_one_long_row_is_refused_before_the_lists_are_made():
    restart = sparse.csr_array((np.full(STATES, 1 / STATES), (0 * HERE, HERE)), STAY.shape)
    tracemalloc.start()
    with pytest.raises(kb.InputError, match=r"limit is 50,000,000 .*6,000 outcomes"):
        kb.from_toolbox([STAY, restart], MEANS, 0.9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
