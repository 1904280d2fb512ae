"""The `.mat` files of MATLAB's MDPtoolbox."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..mdp.checks import MAX_ENTRIES
from ..mdp.model import MDP
from .archives import FIELDS, from_fields
from .sheets import parsed

_NAMES = {"P": "transitions", "R": "rewards", "gamma": "discount"}
_KIND = "MATLAB file; save it with -v7"


def read_mat(path: Path, **options: Any) -> MDP:
    """The MDP in the variables `P` and `R`: arrays [S,S,A], or cell arrays of A matrices."""
    from scipy import io

    path.stat()
    variables = parsed(_KIND, io.whosmat, path)
    wanted = [name for name, _, _ in variables if _NAMES.get(name, name) in FIELDS]
    if not {"transitions", "rewards"} <= {_NAMES.get(name, name) for name in wanted}:
        raise InputError(f"P or R is missing; the variables are {[x[0] for x in variables]!s:.200}")
    for name, shape, kind in variables:
        if name in wanted and kind != "sparse" and math.prod(shape) > MAX_ENTRIES:
            raise InputError(f"{name} has shape {shape}; the limit is {MAX_ENTRIES:,} entries")
    stored = parsed(_KIND, lambda path: io.loadmat(path, variable_names=wanted), path)
    fields: dict[str, Any] = {name: () for name, _, _ in variables if name not in wanted}
    for name in wanted:
        field = name if _NAMES.get(name) in wanted else _NAMES.get(name, name)
        fields[field] = _converted(field, stored[name])
    shape = np.shape(fields["transitions"]) if not isinstance(fields["transitions"], list) else ()
    # SciPy writes Python's arrays as they are, and a shape such as (2,5,5) can only be [A,S,S].
    layout = "action-first" if shape and shape[0] != shape[1] else "action-last"
    return from_fields({"layout": layout} | fields, options)


def _converted(field: str, value: Any) -> Any:
    """`value` without MATLAB's habits: everything is a matrix, and last axes of 1 are dropped."""
    if field in ("transitions", "rewards"):
        if value.dtype == object:
            return list(value.ravel())
        if field == "transitions" and value.ndim == 2:
            return [value]
        return value.ravel() if isinstance(value, np.ndarray) and value.shape[1:] == (1,) else value
    value = value.toarray() if hasattr(value, "toarray") else value
    if value.dtype == object:
        return [np.squeeze(item).tolist() for item in value.ravel()]
    if field == "start" and value.size == 1 and value.dtype.kind != "U":
        raise InputError("give start as weights or as a name, since MATLAB counts states from 1")
    return value if field == "available" else value.squeeze().tolist()
