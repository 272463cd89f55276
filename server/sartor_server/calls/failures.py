"""Decides what a caller is told about a failure."""

import logging
from typing import NamedTuple

from google.protobuf.message import DecodeError

from sartor_core.errors import Malformed, SartorError, ServerFault, without_traceback
from sartor_core.protocol.statuses import STATUSES, Status

log = logging.getLogger(__name__)

_MAX_MESSAGE = 1500  # bytes; gRPC may triple them, and clients refuse metadata over 8 KB


class Failure(NamedTuple):
    status: Status
    message: str


def explain(error: Exception, request_id: bytes) -> Failure:
    """Expected errors reach the caller. Any other reaches only the log."""
    if isinstance(error, DecodeError):
        error = Malformed("the message is not valid protobuf for this method")
    elif not isinstance(error, SartorError) or type(error) not in STATUSES:
        name = request_id.decode()
        log.error("Request %s hit an internal error", name, exc_info=error)
        error = ServerFault(f"internal error; the server's log has it under request {name}")
    message = (
        str(without_traceback(error))
        .encode(errors="replace")[:_MAX_MESSAGE]
        .decode(errors="ignore")
    )
    return Failure(STATUSES[type(error)], message)
