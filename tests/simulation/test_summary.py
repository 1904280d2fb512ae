import jax
import numpy as np
import pytest

import klbts_jax as kb

from ..models import EASY


def test_the_results_of_run_are_summarised_without_a_claim_about_errors():
    keys = jax.random.split(jax.random.key(0), 8)
    many = jax.vmap(lambda key, budget: kb.run(key, EASY, 0.1, max_samples=budget), (0, None))
    runs = jax.vmap(many, (None, 0))(keys, np.array([10**6, 10]))
    summary = kb.summarize(runs)
    assert summary.stopped.values.tolist() == [8, 0]
    assert summary.ended.sel(status_name="budget").values.tolist() == [0, 8]
    np.testing.assert_array_equal(summary.mean_samples, [np.mean(runs.samples[0].tolist()), np.nan])
    errors = summary[["errors", "error_rate", "error_low", "error_high"]]
    assert errors.to_array().isnull().all()
    assert kb.summarize(jax.tree.map(lambda x: x[0], runs)).mean_samples == summary.mean_samples[0]
    one = kb.summarize(jax.tree.map(lambda x: x[0, 3], runs))
    assert (one.runs, one.mean_samples) == (1, int(runs.samples[0, 3]))
    for reduce, given in (kb.error_probability, runs), (kb.summarize, [runs]), (kb.summarize, one):
        with pytest.raises(kb.InputError, match="results of sweep or simulate"):
            reduce(given)
    with pytest.raises(kb.InputError, match="under jit"):
        jax.jit(kb.summarize)(runs)
