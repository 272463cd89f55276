"""How library code tells its caller what it is doing. Unless a caller listens, it is silent."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Tracker = AbstractContextManager[Callable[[int], None]]  # gives the function that sets what is done


class Listener:
    def remark(self, text: str) -> None:
        """Something that the user should know, but that is not the result."""

    def track(self, title: str, total: int | None) -> Tracker:
        return nullcontext(lambda done: None)


_listener: ContextVar[Listener] = ContextVar("listener")


@contextmanager
def reporting_to(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def remark(text: str) -> None:
    _listener.get(Listener()).remark(text)


def track(title: str, total: int | None) -> Tracker:
    return _listener.get(Listener()).track(title, total)
