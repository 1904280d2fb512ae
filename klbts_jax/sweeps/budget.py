"""The fixed-budget view of results: how often the policy is wrong after so many samples."""

import xarray as xr

from ..simulation.status import Status
from ..simulation.summary import rate_interval, require


def error_probability(results: xr.Dataset) -> xr.Dataset:
    """Reduce the `run` dimension of a sweep with `budgets`, or of `simulate` with `max_samples`.

    A run counts if it spent its budget or stopped before. One that ended in any other way, such
    as on the limit on rounds, is left out and reported in `unfinished`.

    Returns:
        `runs`, `unfinished`, `errors`, `error_rate` with its exact 95% interval `error_low` and
        `error_high`, and the `mean_loss` of the policies in the user's units.
    """
    require(results, "stopped", "status", "correct", "loss")
    counted = (results.status == Status.BUDGET) | results.stopped
    trials, errors = counted.sum("run"), (counted & ~results.correct).sum("run")
    low, high = rate_interval(errors, trials)
    return xr.Dataset(
        {
            "runs": results.sizes["run"],
            "unfinished": results.sizes["run"] - trials,
            "errors": errors,
            "error_rate": errors / trials.where(trials > 0),
            "error_low": low,
            "error_high": high,
            "mean_loss": results.loss.where(counted, 0).sum("run") / trials.where(trials > 0),
        }
    ).drop_attrs()
