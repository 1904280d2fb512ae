"""JAX's settings for the command line, which unlike the library owns its process."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import platformdirs

CACHE_BYTES = 2**27
_UNREADABLE = r"Error reading persistent compilation cache entry for '([\w.-]+)'"


def configure_jax() -> None:
    """Compute in 64 bits, and keep compiled code between commands."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A folder of the user's choice may serve other programs, so its limit is theirs to set.
    if (folder := os.environ.get("JAX_COMPILATION_CACHE_DIR")) is None:
        folder = platformdirs.user_cache_dir("klbts_jax")
        jax.config.update("jax_compilation_cache_dir", folder)
        if "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ:
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        _date_entries(Path(folder))
    _drop_unreadable_entries(Path(folder))


def _date_entries(folder: Path) -> None:
    """Under a limit JAX adds nothing while any entry lacks its time of use, as after a kill."""
    with contextlib.suppress(OSError):
        names = set(os.listdir(folder))
        for name in {name[:-5] + "atime" for name in names if name.endswith("-cache")} - names:
            (folder / name).touch()


def _drop_unreadable_entries(folder: Path) -> None:
    """JAX warns of a damaged entry and compiles anew, but saves the result only if it is gone."""
    show = warnings.showwarning

    def drop(message: Warning | str, *details: Any, **more: Any) -> None:
        if not (found := re.match(_UNREADABLE, str(message))):
            return show(message, *details, **more)
        # The warning names the function, and not which of its entries.
        for entry in folder.glob(f"{found[1]}-*-cache"):
            with contextlib.suppress(OSError):
                entry.unlink()
                entry.with_name(entry.name[:-5] + "atime").unlink()

    warnings.showwarning = drop
    warnings.filterwarnings("always", _UNREADABLE)
