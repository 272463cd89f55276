"""The one table from errors to gRPC and HTTP statuses, and back."""

from http import HTTPStatus
from typing import NamedTuple

from grpc import StatusCode

from sartor.v1.classifier_pb2 import FileFailure
from sartor_core import errors


class Status(NamedTuple):
    grpc: StatusCode
    http: HTTPStatus

    @property
    def counted_as(self) -> str:
        """In metrics and logs, where bad input must not look like the server's own trouble."""
        is_bad_input = self.http in (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        return "INVALID_ARGUMENT" if is_bad_input else self.grpc.name


# Where errors share a gRPC code, the client raises the first.
STATUSES: dict[type[errors.SartorError], Status] = {
    errors.BadInput: Status(StatusCode.INVALID_ARGUMENT, HTTPStatus.BAD_REQUEST),
    errors.BlankImage: Status(StatusCode.INVALID_ARGUMENT, HTTPStatus.BAD_REQUEST),
    errors.TooLarge: Status(StatusCode.INVALID_ARGUMENT, HTTPStatus.REQUEST_ENTITY_TOO_LARGE),
    errors.ModelNotFound: Status(StatusCode.NOT_FOUND, HTTPStatus.NOT_FOUND),
    errors.ModelChanged: Status(StatusCode.FAILED_PRECONDITION, HTTPStatus.CONFLICT),
    errors.Unauthenticated: Status(StatusCode.UNAUTHENTICATED, HTTPStatus.UNAUTHORIZED),
    errors.Forbidden: Status(StatusCode.PERMISSION_DENIED, HTTPStatus.FORBIDDEN),
    errors.Overloaded: Status(StatusCode.RESOURCE_EXHAUSTED, HTTPStatus.TOO_MANY_REQUESTS),
    errors.MessageTooLarge: Status(
        StatusCode.RESOURCE_EXHAUSTED, HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    ),
    errors.Unimplemented: Status(StatusCode.UNIMPLEMENTED, HTTPStatus.METHOD_NOT_ALLOWED),
    errors.Unavailable: Status(StatusCode.UNAVAILABLE, HTTPStatus.SERVICE_UNAVAILABLE),
    errors.Cancelled: Status(StatusCode.CANCELLED, HTTPStatus.REQUEST_TIMEOUT),
    errors.DeadlineExceeded: Status(StatusCode.DEADLINE_EXCEEDED, HTTPStatus.REQUEST_TIMEOUT),
    errors.ServerFault: Status(StatusCode.INTERNAL, HTTPStatus.INTERNAL_SERVER_ERROR),
    errors.Malformed: Status(StatusCode.INTERNAL, HTTPStatus.BAD_REQUEST),
}


def number_of(code: StatusCode) -> int:
    return int(code.value[0])


def error_for(code: int, message: str) -> errors.SartorError:
    kinds = (kind for kind, status in STATUSES.items() if number_of(status.grpc) == code)
    return next(kinds, errors.ServerFault)(message)


def file_failure(index: int, error: errors.BadInput) -> FileFailure:
    blank, too_large = isinstance(error, errors.BlankImage), isinstance(error, errors.TooLarge)
    return FileFailure(index=index, message=str(error), blank=blank, too_large=too_large)


def file_error(failure: FileFailure) -> errors.BadInput:
    """The error that the same file raises without a server."""
    if failure.too_large:
        return errors.TooLarge(failure.message)
    return (errors.BlankImage if failure.blank else errors.BadInput)(failure.message)
