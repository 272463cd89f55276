"""Tunes glibc's allocator for large blocks that come and go."""

import ctypes
import sys

from sartor_core.limits import MIB

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def keep_freed_memory(block: int = 8 * MIB, total: int = 32 * MIB) -> None:
    """By default each large block is mapped and unmapped, and the page faults halve our rate."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_MMAP_THRESHOLD, block)
        mallopt(_TRIM_THRESHOLD, total)
        mallopt(_ARENA_MAX, 2)  # each arena keeps its own peak
