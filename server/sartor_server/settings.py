"""Everything that `sartor serve` can be told."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from sartor_core.cpus import usable_cpus
from sartor_core.errors import BadInput

SILENCE = 75  # seconds; longer than the minute for which load balancers keep a connection
UNREAD = 30  # seconds for which a caller may leave its answers unread


@dataclass(frozen=True)
class Gate:
    """The accuracy that a model must reach on labelled data before it serves."""

    data: str
    min_accuracy: float

    @staticmethod
    def of(data: str | None, min_accuracy: float | None) -> "Gate | None":
        if data is None and min_accuracy is None:
            return None
        if data is None or min_accuracy is None:
            raise BadInput("--gate-data and --min-accuracy go together; give both")
        return Gate(data, min_accuracy)


@dataclass(frozen=True)
class Settings:
    path: Path
    default_model: str | None
    gate: Gate | None
    allow_changes: bool
    poll_interval: float

    host: str
    port: int
    http_port: int
    probe_port: int | None
    allow_host: tuple[str, ...]
    http10: bool | None
    tls_cert: Path | None
    tls_key: Path | None
    tls_client_ca: Path | None
    token: str | None = field(repr=False)

    grpc_stack: str
    workers: int
    max_queued_mb: int
    max_decode_mb: int
    max_connections: int
    max_calls: int
    max_streams: int
    connection_age: float
    notice: float
    grace: float

    log_format: str
    access_log: bool
    slow_seconds: float
    capture: Path | None
    capture_below: float
    capture_mb: int
    server_id: str = field(default_factory=lambda: os.urandom(8).hex())  # the same in all workers

    def __post_init__(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise BadInput("TLS needs both --tls-cert and --tls-key")
        if not self.tls_cert and (self.tls_client_ca or self.probe_port is not None):
            raise BadInput("--tls-client-ca and --probe-port need --tls-cert and --tls-key")
        if self.tls_cert and self.http10:
            raise BadInput("--http10 does not work with TLS; let the proxy use HTTP/1.1")

    @property
    def takes_http10(self) -> bool:
        expects_proxy = bool(self.allow_host) and not self.tls_cert
        return expects_proxy if self.http10 is None else self.http10

    @property
    def cpus_per_worker(self) -> int:
        return max(1, usable_cpus() // self.workers)

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"
