"""Summaries over runs that never count a capped run as one that stopped."""

import warnings

import numpy as np
import xarray as xr
from scipy import special

from ..algorithms.status import Status

QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95


def summarize(results: xr.Dataset) -> xr.Dataset:
    """Reduce the `run` dimension of the results of `simulate` or `sweep`.

    Stopping times and errors come from the runs that stopped, and are NaN if none did. Where
    some did not stop, the longest runs are missing and the mean is too low: see `not_stopped`.

    Returns:
        `runs`, `stopped`, `not_stopped`, and `ended` by `status_name`; `mean_samples` with its
        95% Student interval `mean_low` and `mean_high`; `quantiles`; `errors`, and `error_rate`
        with its exact 95% interval `error_low` and `error_high`.
    """
    stopped, times = results.stopped.sum("run"), results.samples.where(results.stopped)
    errors = (results.stopped & ~results.correct).sum("run")
    with warnings.catch_warnings():
        # NumPy warns of slices in which no run stopped, or only one.
        warnings.simplefilter("ignore", RuntimeWarning)
        mean, quantiles = times.mean("run"), times.quantile(QUANTILES, "run")
        margin = special.stdtrit(stopped - 1, 0.975) * times.std("run", ddof=1) / np.sqrt(stopped)
    low, high = rate_interval(errors, stopped)
    ended = xr.concat([(results.status == status).sum("run") for status in Status], "status_name")
    return xr.Dataset(
        {
            "runs": results.sizes["run"],
            "stopped": stopped,
            "not_stopped": results.sizes["run"] - stopped,
            "ended": ended.assign_coords(status_name=[status.name.lower() for status in Status]),
            "mean_samples": mean,
            "mean_low": mean - margin,
            "mean_high": mean + margin,
            "quantiles": quantiles,
            "errors": errors,
            "error_rate": errors / stopped.where(stopped > 0),
            "error_low": low,
            "error_high": high,
        }
    ).drop_attrs()


def rate_interval(events: xr.DataArray, trials: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """The Clopper-Pearson 95% interval for a probability."""
    low = special.betaincinv(events, trials - events + 1, 0.025)
    high = special.betaincinv(events + 1, trials - events, 0.975)
    return low.where(events > 0, 0.0), high.where(events < trials, 1.0)
