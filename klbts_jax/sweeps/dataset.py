"""A sweep's results as an xarray Dataset, and as a netCDF file."""

import functools
import hashlib
import io
import json
import math
import os
from importlib import metadata
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import jax
import numpy as np
import xarray as xr

from ..errors import InputError
from ..formats.atomic import replacing
from ..formats.versions import check_version
from ..mdp.model import MDP
from ..simulation.results import dimensions, status_attributes
from .plan import Plan
from .records import Table

FORMAT, FORMAT_VERSION = "klbts-jax sweep", 2
# An attribute in memory, where a variable would be broadcast against the runs. A group in a file.
_NUMBERS = "instance_numbers"
_SEAL_BYTES = hashlib.sha256().digest_size


@functools.cache
def release() -> str:
    """This package's name and version."""
    try:
        return f"klbts-jax {metadata.version('klbts-jax')}"
    except metadata.PackageNotFoundError:
        return "klbts-jax, not installed"


def writer() -> str:
    """The releases and the kind of device that compute here."""
    return f"{release()}, JAX {jax.__version__}, {jax.default_backend()}"


def assemble(plan: Plan, runs: Table, facts: Table, written_by: str) -> xr.Dataset:
    """The dataset around the tables' columns, which are not copied."""
    grid = "instance", "algorithm", plan.axis, "run"
    horizons = [mdp.horizon or 0 for mdp in plan.mdps]
    variables: dict[str, Any] = {
        name: (
            grid + dimensions(name, max(horizons)),
            column.reshape(plan.shape + column.shape[1:]),
        )
        for name, column in runs.columns.items()
    }
    variables |= {name: (grid[: column.ndim], column) for name, column in facts.columns.items()}
    for name in "num_states", "num_actions", "discount":
        variables[name] = "instance", np.array([getattr(mdp, name) for mdp in plan.mdps])
    if any(horizons):
        variables["horizon"] = "instance", np.array(horizons)
    labels = {"instance": list(plan.instances), "algorithm": list(plan.algorithms)}
    attributes = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": written_by,
        "identity": plan.identity,
        "seed": plan.seed,
        "settings": plan.settings,
    }
    coordinates = labels | {"delta": plan.deltas[0]} | {plan.axis: plan.points}
    results = xr.Dataset(variables, coordinates, attributes | _flattened(plan.instances))
    results.status.attrs = status_attributes()
    return results


def write(results: xr.Dataset, target: Path) -> None:
    """Replace `target`. The caller holds the lock of its progress."""
    runs = results.copy()
    numbers = xr.Dataset({_NUMBERS: ("number", runs.attrs.pop(_NUMBERS))})
    # HDF5 can crash when a write fails, so it compresses to memory and Python does the writing.
    content: Any = io.BytesIO()
    options: Any = {"mode": "w"}, {"mode": "a", "group": "instances"}
    for part, where in zip((runs, numbers), options, strict=True):
        packed = {name: {"zlib": True, "complevel": 1, "shuffle": True} for name in part.data_vars}
        part.to_netcdf(content, engine="h5netcdf", encoding=packed, **where)
    # HDF5 knows its own length, and every reader ignores what follows.
    seal = hashlib.file_digest(content, "sha256").digest()
    content.seek(0, os.SEEK_END)
    content.write(seal)
    with replacing(target, f"{target.name}.partial") as draft:
        # Python 3.12 can crash when it collects a traceback that holds `getbuffer()`.
        draft.write_bytes(content.getvalue())


def open_sweep(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read a file of `sweep` into memory. The result is what `sweep` returned."""
    try:
        with Path(path).expanduser().open("rb") as file:
            _check_bytes(file)
            file.seek(0)
            results = xr.load_dataset(file, engine="h5netcdf", phony_dims="sort")
            if str(results.attrs.get("format")) != FORMAT:
                raise InputError("it is not the file of a sweep")
            check_version(results.attrs.get("format_version"), FORMAT_VERSION)
            # `Dataset.to_netcdf` keeps the numbers as an attribute.
            if _NUMBERS not in results.attrs:
                numbers = xr.load_dataset(file, engine="h5netcdf", group="instances")
                results.attrs[_NUMBERS] = numbers[_NUMBERS].values
    except FileNotFoundError:
        unfinished = Path(f"{path}.progress").expanduser().exists()
        cause = "the sweep is unfinished: repeat its command" if unfinished else "no such file"
        raise InputError(f"{path}: {cause}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or "it is not a readable netCDF-4 file"
        raise InputError(f"{path}: {cause}") from None
    return results.drop_encoding()


def _check_bytes(file: BinaryIO) -> None:
    """Refuse damage to a file that `write` made. HDF5 would read zeros for it, or never return."""
    with h5py.File(file) as stored:
        # A selection that was saved again has no group, and is not ours to vouch for.
        if "instances" not in stored or "format_version" not in stored.attrs:
            return
        version = check_version(np.ravel(stored.attrs["format_version"])[0], FORMAT_VERSION)
        sound = _is_sealed(file) if version > 1 else _has_every_chunk(stored)
    if not sound:
        raise InputError("it is damaged, or was changed by another program")


def _is_sealed(file: BinaryIO) -> bool:
    """Whether the file ends with the SHA-256 of all that comes before."""
    left, total = file.seek(0, os.SEEK_END) - _SEAL_BYTES, hashlib.sha256()
    file.seek(0)
    for start in range(0, left, 2**20):
        total.update(file.read(min(left - start, 2**20)))
    return file.read() == total.digest()


def _has_every_chunk(stored: h5py.File) -> bool:
    """Version 1 has no seal. zlib checks each chunk, but nothing checks the index of them."""
    arrays = [*stored.values(), *stored["instances"].values()]
    return all(
        array.id.read_direct_chunk([part.start for part in chunk])
        for array in arrays
        if getattr(array, "compression", None)
        for chunk in array.iter_chunks()
    )


def sweep_instances(results: xr.Dataset) -> dict[str, MDP]:
    """The MDPs that a sweep's results, or a selection of them, were drawn from, bit for bit."""
    layouts = json.loads(results.attrs.get("instances", "{}"))
    mdps = {}
    for label in np.atleast_1d(results.coords.get("instance", "")).tolist():
        if label not in layouts:
            raise InputError(f"these results do not hold the instance {label!r}")
        fields = dict(layouts[label])
        for name, (start, *shape) in fields.pop("arrays").items():
            fields[name] = results.attrs[_NUMBERS][start : start + math.prod(shape)].reshape(shape)
        mdps[label] = MDP.from_outcomes(**fields) if "next_states" in fields else MDP(**fields)
    return mdps


def _flattened(instances: dict[str, MDP]) -> dict[str, Any]:
    """Every array of every instance end to end, and JSON that gives each one's start and shape."""
    layouts, parts, start = {}, [], 0
    for label, mdp in instances.items():
        layouts[label] = layout = mdp.arguments()
        arrays = {}
        for name in [name for name, value in layout.items() if hasattr(value, "shape")]:
            array = layout.pop(name)
            arrays[name] = start, *array.shape
            parts.append(array.ravel())
            start += array.size
        layout["arrays"] = arrays
    return {"instances": json.dumps(layouts), _NUMBERS: np.concatenate(parts, dtype=float)}
