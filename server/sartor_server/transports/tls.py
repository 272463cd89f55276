"""The TLS files, which are read again when they change and used only as a valid whole."""

import logging
import ssl
from collections.abc import Callable
from typing import NamedTuple

from sartor_core.errors import BadInput
from sartor_server.settings import Settings

log = logging.getLogger(__name__)

_PATIENCE = 4  # looks, before a pair that may be half replaced gets a warning


class Pems(NamedTuple):
    chain: bytes
    key: bytes
    client_ca: bytes | None


class Certificates:
    """`check` raises ValueError for files that the transport cannot use."""

    def __init__(self, settings: Settings, check: Callable[[Pems], None]) -> None:
        self._settings, self._check = settings, check
        self.current = self._checked(self._read())
        self._bad_looks = 0

    def refresh(self) -> None:
        try:
            if (pems := self._read()) != self.current:
                self.current = self._checked(pems)
                log.info("The TLS files have changed, and new connections get them")
            self._bad_looks = 0
        except BadInput as error:
            self._bad_looks += 1
            if self._bad_looks == _PATIENCE:
                log.warning("The earlier certificate stays in use: %s", error)

    def _read(self) -> Pems:
        chain, key, ca = (
            self._settings.tls_cert,
            self._settings.tls_key,
            self._settings.tls_client_ca,
        )
        assert chain and key
        try:
            return Pems(chain.read_bytes(), key.read_bytes(), ca.read_bytes() if ca else None)
        except OSError as error:
            raise BadInput(f"cannot read {error.filename}: {error.strerror}") from error

    def _checked(self, pems: Pems) -> Pems:
        settings = self._settings
        try:
            if pems.client_ca is not None:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_verify_locations(cadata=pems.client_ca.decode("ascii", "ignore"))
        except (OSError, ValueError) as error:
            raise BadInput(f"{settings.tls_client_ca} holds no PEM certificate: {error}") from error
        try:
            self._check(pems)
        except ValueError as error:
            if "UnsupportedCertVersion" in str(error):
                raise BadInput(
                    f"{settings.tls_cert} is an X.509 version 1 certificate. Sign it again with an "
                    "extension, as in: openssl x509 -req … -extfile <(echo subjectAltName=DNS:HOST)"
                ) from error
            raise BadInput(
                f"cannot use the TLS files; they must be PEM, and {settings.tls_key} the "
                f"unencrypted key of {settings.tls_cert}: {error}"
            ) from error
        return pems
