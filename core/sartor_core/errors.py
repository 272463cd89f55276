"""Every failure that Sartor expects. A message says what was wrong, where, and what to do."""


class SartorError(Exception):
    """The base of all errors whose message is meant for the user."""

    exit_status = 2


class BadInput(SartorError):
    """An image, data set or request cannot be used as it is."""


class BlankImage(BadInput):
    """An image file holds no subject, so any label would be a guess."""


class TooLarge(BadInput):
    """An input is past a stated limit."""


class BadModel(SartorError):
    """A model is damaged, breaks the contract or failed a check."""


class ModelNotFound(SartorError):
    """The server has no model of that name or version."""


class ModelChanged(SartorError):
    """The model whose digest the caller pinned is no longer served."""


class Unauthenticated(SartorError):
    """The token is missing or wrong."""


class Forbidden(SartorError):
    """The request came through another site's page."""


class Overloaded(SartorError):
    """The server is full. Trying again later is safe."""

    exit_status = 3


class Unavailable(SartorError):
    """The server cannot be reached or is stopping. Trying again is safe."""

    exit_status = 3


class DeadlineExceeded(SartorError):
    """No answer came in time."""

    exit_status = 3


class ServerFault(SartorError):
    """The server failed in a way that only its log explains."""

    exit_status = 1
