"""Tunes glibc's allocator for megabyte-sized messages."""

import ctypes
import sys

from sartor_core.limits import MIB

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """By default each large message is mapped and unmapped, and the page faults halve our rate."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_MMAP_THRESHOLD, 8 * MIB)
        mallopt(_TRIM_THRESHOLD, 32 * MIB)
        mallopt(_ARENA_MAX, 2)  # each arena keeps its own peak
