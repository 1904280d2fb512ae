"""The check of a stored file's format version."""

from typing import Any

from ..errors import InputError, as_count


def check_version(found: Any, newest: int) -> int:
    """`found` as a version from 1 to `newest`. The caller puts the file's name before an error."""
    version = as_count("format_version", found)
    if version > newest:
        raise InputError(
            f"its format version is {version}, and this release reads up to {newest}: "
            "upgrade klbts-jax"
        )
    return version
