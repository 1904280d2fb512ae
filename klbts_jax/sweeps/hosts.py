"""Bytes between the processes of `jax.distributed`. With one process, nothing is sent."""

import contextlib
import time
from collections.abc import Iterable, Iterator

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from ..errors import InputError

_SECONDS, _BYTES = 1.0, 2**22


class _FailedElsewhereError(InputError):
    """Another process failed, and every process knows."""


def exchange(message: bytes, failed: bool = False) -> list[bytes]:
    """Every process's message. All of them must call this, in the same order."""
    if jax.process_count() == 1:
        return [message]
    lengths, failures = process_allgather(np.array([len(message), failed], "int32")).T
    # Each size compiles anew, so the sizes are powers of two.
    padded = np.zeros(1 << max(int(lengths.max()), 2**12).bit_length(), "uint8")
    padded[: len(message)] = np.frombuffer(message, "uint8")
    rows = zip(process_allgather(padded), lengths, strict=True)
    messages = [row[:length].tobytes() for row, length in rows]
    if failures.any() and not failed:
        first = failures.argmax()
        raise _FailedElsewhereError(f"process {first} failed: {messages[first].decode()}")
    return messages


@contextlib.contextmanager
def together() -> Iterator[None]:
    """A block that ends on all processes at once, and fails on all if it fails on one."""
    # Gloo gives its first call only 30 seconds, so that call comes before any work.
    exchange(b"")
    try:
        yield
    except _FailedElsewhereError:
        raise
    except Exception as error:
        # This meets whichever exchange the others come to next, unless they are gone.
        with contextlib.suppress(Exception):
            exchange(str(error).encode(errors="replace"), failed=True)
        raise
    exchange(b"")


def gathered(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The pieces of all processes, joined and passed round about once a second."""
    pieces = iter(pieces)
    if jax.process_count() == 1:
        yield from pieces
        return
    while True:
        message, deadline = bytearray(), time.monotonic() + _SECONDS
        for piece in pieces:
            message += piece
            if time.monotonic() > deadline or len(message) > _BYTES:
                break
        if not any(messages := exchange(bytes(message))):
            return
        yield from filter(None, messages)
