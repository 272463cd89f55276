"""Calls objects' methods when the process forks or exits, without keeping the objects alive."""

import atexit
import os
from collections.abc import Callable
from weakref import WeakMethod

Method = Callable[[], None]

_after_fork: set[WeakMethod[Method]] = set()
_at_exit: set[WeakMethod[Method]] = set()


def after_fork(method: Method) -> None:
    """It is called in the child."""
    _after_fork.add(WeakMethod(method, _after_fork.discard))


def at_exit(method: Method) -> None:
    _at_exit.add(WeakMethod(method, _at_exit.discard))


def _call(methods: set[WeakMethod[Method]]) -> None:
    for reference in methods.copy():
        if method := reference():
            method()


atexit.register(_call, _at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _call(_after_fork))
