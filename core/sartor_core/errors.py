"""Every failure that Sartor expects. A message says what was wrong, where, and what to do."""

from typing import TypeVar

Error = TypeVar("Error", bound=BaseException)


class SartorError(Exception):
    """The base of all errors whose message is meant for the user."""

    exit_status = 2


class BadInput(SartorError):
    """An image, data set or request cannot be used as it is."""


class BlankImage(BadInput):
    """An image file holds no subject, so any label would be a guess."""


class TooLarge(BadInput):
    """An input is past a stated limit."""


class MessageTooLarge(TooLarge):
    """A whole message or HTTP body is past the limit. gRPC has a status of its own for that."""


class Malformed(BadInput):
    """A message's framing, compression or protobuf is broken. gRPC calls that INTERNAL."""


class TooMuchMemory(TooLarge):
    """Decoding an input would take more memory than was allowed for it."""

    def __init__(self, what: str, needed: int) -> None:
        super().__init__(what)
        self.needed = needed


class BadModel(SartorError):
    """A model is damaged, breaks the contract or failed a check."""


class MissedGate(BadModel):
    """A model is sound, but less accurate than was required."""

    exit_status = 1


class ModelNotFound(SartorError):
    """The server has no model of that name or version."""


class ModelChanged(SartorError):
    """The model whose digest the caller pinned is no longer served."""


class Unauthenticated(SartorError):
    """The token is missing or wrong."""


class Forbidden(SartorError):
    """The request came through another site's page."""


class Unimplemented(SartorError):
    """The server has no such method or compression, or the method takes one message, not two."""


class Overloaded(SartorError):
    """The server is full. Trying again later is safe."""

    exit_status = 3


class Unavailable(SartorError):
    """The server cannot be reached or is stopping. Trying again is safe."""

    exit_status = 3


class Cancelled(SartorError):
    """The caller left before its answer. Only the server's metrics ever show this."""


class DeadlineExceeded(SartorError):
    """No answer came in time."""

    exit_status = 3


class ServerFault(SartorError):
    """The server failed in a way that only its log explains."""

    exit_status = 1


def without_traceback(error: Error) -> Error:
    """For an error that is kept, since its frames would keep an image or a message alive."""
    error.__traceback__ = error.__context__ = error.__cause__ = None
    return error
