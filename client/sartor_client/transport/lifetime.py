"""Calls objects' methods when the process forks or exits, without keeping the objects alive."""

import atexit
import os
from collections.abc import Callable
from types import MethodType
from typing import Any
from weakref import WeakKeyDictionary

Methods = WeakKeyDictionary[Any, Callable[[Any], None]]  # by the object that each belongs to

_before_fork: Methods = WeakKeyDictionary()
_after_fork: Methods = WeakKeyDictionary()
_at_exit: Methods = WeakKeyDictionary()


def before_fork(method: Callable[[], None]) -> None:
    _add(_before_fork, method)


def after_fork(method: Callable[[], None]) -> None:
    """It is called in the child."""
    _add(_after_fork, method)


def at_exit(method: Callable[[], None]) -> None:
    _add(_at_exit, method)


def _add(methods: Methods, method: Callable[[], None]) -> None:
    assert isinstance(method, MethodType)
    methods[method.__self__] = method.__func__


def _call(methods: Methods) -> None:
    for owner, function in list(methods.items()):
        function(owner)


atexit.register(_call, _at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _call(_before_fork), after_in_child=lambda: _call(_after_fork)
    )
